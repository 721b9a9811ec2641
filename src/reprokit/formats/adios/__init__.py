"""Reads ADIOS files: BP3, BP4 and BP5."""
