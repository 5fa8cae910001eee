"""What the commands do, as functions that take paths or arrays and return data."""
