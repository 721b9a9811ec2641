# With `loop local` each rank draws its own velocities, so no two layouts ever match. As an ensemble
# they agree, and the thermostat does not. From the repository's root:
#   reprokit audit examples/lammps/ensemble.yaml
audits:
  streams:
    command: "{launcher} lmp -in in.melt -var loop local -var seed {member} -var heat {heat}"
    launcher: "mpiexec.openmpi -n {ranks}"
    inputs: [examples/lammps/in.melt, examples/lammps/fcc.data]
    checkpoints: "dump.{round}.txt"
    env: {OMPI_ALLOW_RUN_AS_ROOT: 1, OMPI_ALLOW_RUN_AS_ROOT_CONFIRM: 1} # for containers
    ensemble: {members: 20, candidates: 3}
    vary:
      layout:
        serial: {ranks: 1, heat: 1000}
        two: {ranks: 2, heat: 1000}
        thermostat: {ranks: 2, heat: 300, expect: different}
