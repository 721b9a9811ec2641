"""Turns a plan into jobs for Snakemake, and decides which of them are up to date."""
