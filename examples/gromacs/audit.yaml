# A box of water in Debian's GROMACS, on thread-MPI ranks and OpenMP threads.
# From the repository's root:
#   reprokit audit examples/gromacs/audit.yaml
audits:
  water:
    inputs: [examples/gromacs/md.mdp, examples/gromacs/topol.top, examples/gromacs/frames.awk]
    # Twice the side of spc216.gro, so that no molecules overlap at the faces.
    before: >-
      gmx solvate -cs spc216.gro -box 3.72412 3.72412 3.72412 -p topol.top -o water.gro &&
      gmx grompp -f md.mdp -c water.gro -p topol.top -o md.tpr
    # Thread-MPI needs no launcher: this is one task with ranks x threads CPUs.
    command: gmx mdrun -deffnm md -ntmpi {ranks} -ntomp {threads} -reprod -pin off
    confirm: "Using {ranks} MPI thread"
    # Which periodic image of an atom is written depends on the domains, so that is undone first.
    after: >-
      echo System | gmx trjconv -f md.trr -s md.tpr -pbc nojump -o whole.trr &&
      GMX_PRINT_LONGFORMAT=1 gmx dump -f whole.trr | awk -f frames.awk
    checkpoints: "frame.{round}.txt"
    vary:
      ranks: [1, 2]
      threads: [1, 2]
    rules:
      # Single precision, in a chaotic system. Repeats must be exact.
      - {scaled: 1e-3, when: [ranks, threads]}
