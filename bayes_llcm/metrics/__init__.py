"""Numbers from a stack and its labels."""
