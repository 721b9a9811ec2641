"""Notes what a run depends on, and tells whether that has changed."""
