"""Reads HDF5 files."""
