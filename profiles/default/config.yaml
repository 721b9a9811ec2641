# Snakemake applies this to every start in this folder, so that one after `kill -9` just works.
# The workflow keeps a lock of its own, which ends with its process.
rerun-incomplete: true
nolock: true
