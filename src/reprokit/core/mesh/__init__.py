"""Matches two meshes, whatever their numbering and partition."""
