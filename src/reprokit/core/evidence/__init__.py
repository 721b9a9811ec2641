"""A second look at the leaves that differ, for the diagnosis and the report."""
