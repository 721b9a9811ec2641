# Which releases of SciPy changed an answer? From the repository's root:
#   reprokit audit examples/scipy-versions/audit.yaml
#   reprokit bisect examples/scipy-versions/audit.yaml simpson 1.10.1 1.15.0
# Each release is installed once, and the three audits share it.
audits:
  solve_ivp: &versions
    command: python compute.py solve_ivp
    inputs: [examples/scipy-versions/compute.py]
    outputs: answer.json
    software:
      pip: ["scipy=={scipy}", "numpy<2"]
      python: "3.11" # the last that SciPy 1.10 was built for
    vary:
      scipy: [1.10.1, 1.11.0, 1.12.0, 1.14.1, 1.15.0]
    compare_to: previous
    repeats: 1

  # 1.11.0 changed how the last interval is treated.
  simpson:
    <<: *versions
    command: python compute.py simpson
    expect: different

  # All zeros from 1.12.0 to 1.14.1, so the first and the last release agree.
  nnls:
    <<: *versions
    command: python compute.py nnls
    rules: [{scaled: 1e-12}]
    expect: different
