"""The survey tool: fit, predict, export and review."""
