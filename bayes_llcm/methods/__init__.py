"""One file a method, all on the skeleton in base.py."""
