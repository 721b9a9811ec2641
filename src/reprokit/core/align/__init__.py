"""Views that put two nodes in the same order before they are compared."""
