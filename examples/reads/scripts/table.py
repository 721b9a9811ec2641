# Snakemake gives a script the name `snakemake`.
# ruff: noqa: F821
import pandas as pd

rows = []
for sample, vcf, quant in zip(
    snakemake.params.samples, snakemake.input.vcf, snakemake.input.quant, strict=True
):
    variants = pd.read_csv(vcf, sep="\t", comment="#", header=None)
    abundance = pd.read_csv(f"{quant}/abundance.tsv", sep="\t")
    rows.append((sample, len(variants), variants[5].mean(), abundance.tpm.max()))
table = pd.DataFrame(rows, columns=["sample", "variants", "mean_qual", "top_tpm"])
table.to_csv(snakemake.output[0], sep="\t", index=False)
