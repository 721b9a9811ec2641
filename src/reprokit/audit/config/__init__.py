"""Reads a config, checks it, and gives it types."""
