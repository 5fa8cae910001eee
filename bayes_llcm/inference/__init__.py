"""What the methods stand on: the regression and its samplers, Pyro models, training loops and members."""
