"""Checks that run inside a process: shadows, gradients and layers."""
