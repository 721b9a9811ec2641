# Snakemake gives a script the name `snakemake`.
# ruff: noqa: F821
import pandas as pd

summary = pd.read_csv(snakemake.input[0], sep="\t")
axes = summary.plot.bar(x="sample", y="variants", figsize=(3, 2))
for path in snakemake.output:
    axes.figure.savefig(path)
