"""The softmax regression: its mode, Laplace's approximation and Langevin dynamics."""
