"""The Pyro models, their guides, SVI and NUTS."""
