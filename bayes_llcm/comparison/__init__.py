"""The `compare` command's work, and the folder that it leaves."""
