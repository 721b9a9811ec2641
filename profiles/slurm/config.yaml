executor: slurm
jobs: 50
latency-wait: 30
rerun-incomplete: true
nolock: true
# The default, sacct, waits for ever on a cluster without accounting.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 5
seconds-between-status-checks: 5

# Your site's settings go here, and nowhere else.
default-resources:
  # slurm_account: my_project
  # slurm_partition: compute
  # What {launcher} stands for. MPICH and its kin need --mpi=pmi2; Open MPI needs --mpi=pmix;
  # Cray's MPICH needs --mpi=cray_shasta. "'mpiexec -n {ranks}'" works too.
  launcher: "'srun --mpi=pmi2 -n {ranks} -c {threads}'"
  # Minutes, for a job without `timeout` or `resources: {runtime: ...}`.
  runtime: 60
  # 0 leaves it to the partition. Snakemake's own guess would be 1000 MB for a whole node.
  mem_mb: 0
  disk_mb: 0
