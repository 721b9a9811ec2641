"""Reads, alignments, variants and features, each as a table with a row for each record."""
