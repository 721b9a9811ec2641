"""Reads JSON, YAML and TOML."""
