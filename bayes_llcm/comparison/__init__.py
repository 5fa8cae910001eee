"""Several methods on the same data, and the report."""
