# From the repository's root:
#   reprokit audit examples/heat/audit.yaml
# A reprokit.job needs no `checkpoints` and no command to resume. No rules: the bits must be equal.
audits:
  heat:
    command: '{launcher} "{python}" heat.py'
    inputs: [examples/heat/heat.py]
    vary:
      ranks: [1, 2, 3, 5]
      threads: [1, 2, 3]
    repeats: 1
    resume: {at: [2]}
