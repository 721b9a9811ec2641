# The demo: one small solver, once sound and once with a planted fault. See README.md beside this.
audits:
  heat:
    command: '{launcher} "{python}" heat.py'
    inputs: [examples/demo/heat.py]
    checkpoints: "state.{round}.h5"
    vary:
      ranks: [1, 2, 3]
      threads: [1, 2]
    rules:
      - {match: energy, rtol: 1e-13, when: ranks}

  stale_halo:
    command: '{launcher} "{python}" heat.py --stale-halo'
    inputs: [examples/demo/heat.py]
    checkpoints: "state.{round}.h5"
    vary:
      ranks: [1, 2, 3]
      threads: [1, 2]
    repeats: 1
    rules:
      - {match: energy, rtol: 1e-13, when: ranks}
    expect: different
