"""Holds what several readers share: regions of a file, archives and compression."""
