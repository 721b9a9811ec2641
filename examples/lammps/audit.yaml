# Debian's LAMMPS on 1, 2 and 4 ranks. From the repository's root:
#   reprokit audit examples/lammps/audit.yaml
# It is built with Open MPI, so it needs that library's launcher, whatever `mpiexec` is on PATH.
launcher: "mpiexec.openmpi -n {ranks}"

audits:
  melt: &melt
    command: "{launcher} lmp -in in.melt"
    inputs: [examples/lammps/in.melt, examples/lammps/fcc.data]
    checkpoints: "dump.{round}.txt"
    vary:
      ranks: [1, 2, 4]
    confirm: "on {ranks} procs"
    env: {OMPI_ALLOW_RUN_AS_ROOT: 1, OMPI_ALLOW_RUN_AS_ROOT_CONFIRM: 1} # for containers
    rules:
      # Atoms are dumped in the order in which the ranks hold them.
      - {match: "dump.*", key: id}
      # The melt is chaotic: rounding grows about 16 times in 100 steps. A repeat must be exact.
      - {scaled: 1e-5, when: ranks}

  # Each rank draws its own initial velocities.
  local_velocities:
    <<: *melt
    command: "{launcher} lmp -in in.melt -var loop local"
    repeats: 1
    expect: different

  # From step 300, a thermostat whose random stream is per rank.
  thermostat:
    <<: *melt
    command: "{launcher} lmp -in in.melt -var heat 300"
    repeats: 1
    expect: different

  # Does a restart, on any of the layouts, carry on as the unbroken run did?
  restart:
    <<: *melt
    repeats: 1
    resume:
      # The inner quotes are for LAMMPS, should the path hold a space.
      command: >-
        {launcher} lmp -in in.melt -var resume "'{from}/restart.{round}'" -var until {until}
      at: [200]
    rules: [{match: "dump.*", key: id}, {scaled: 1e-5}]

  # By step 1200 the free runs have parted. Replaying each round still finds the fault after 1500.
  late_thermostat:
    <<: *melt
    command: "{launcher} lmp -in in.melt -var heat 1500 -var until 1600"
    vary:
      ranks: [1, 2]
    repeats: 1
    resume:
      command: >-
        {launcher} lmp -in in.melt -var heat 1500
        -var resume "'{from}/restart.{round}'" -var until {until}
      replay: true
    rules: [{match: "dump.*", key: id}, {scaled: 1e-11}]
    expect: different
