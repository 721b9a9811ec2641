"""Audits a Snakemake pipeline: runs it in copies, and each job alone, to name the rule at fault."""
