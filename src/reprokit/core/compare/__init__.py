"""Walks two trees, and judges the leaves that it pairs."""
