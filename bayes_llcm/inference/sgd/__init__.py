"""Gradient descent: training loops, schedules and checkpoints."""
