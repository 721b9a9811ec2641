"""Reads logs, tables of printed numbers, and CSV."""
