"""Pairs that are made inside a process: a shadow, derivatives, layers."""
