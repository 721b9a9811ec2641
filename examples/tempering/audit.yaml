# From the repository's root:
#   reprokit audit examples/tempering/audit.yaml
# A reprokit.job needs no `checkpoints` and no command to resume. No rules: the bits must be equal.
audits:
  tempering:
    command: '{launcher} "{python}" tempering.py'
    inputs: [examples/tempering/tempering.py]
    vary:
      ranks: [1, 2, 3, 5]
      threads: [1, 2, 3]
    repeats: 1
    resume: {at: [3]}
