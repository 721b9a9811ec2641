"""OpenFOAM's fields, meshes and dictionaries."""
