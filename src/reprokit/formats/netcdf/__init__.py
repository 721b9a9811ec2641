"""Reads NetCDF 3 and 4."""
