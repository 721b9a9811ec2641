"""Reads meshes and grids: the files of VTK, XDMF and Exodus."""
