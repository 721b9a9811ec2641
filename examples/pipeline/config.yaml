points: 1000

solver_checks:
  results: results/solver
  audits:
    integrate:
      command: "{launcher} python integrate.py mesh.txt forward"
      inputs: [integrate.py, build/mesh.txt] # the pipeline makes the mesh
      vary: {ranks: [1, 2]}
      repeats: 1
      rules: [{rtol: 1e-13}]

result_checks:
  results: results/totals
  diffs:
    direction:
      reference: build/totals.forward.txt
      candidate: build/totals.backward.txt
      rules: [{rtol: 1e-13}]
