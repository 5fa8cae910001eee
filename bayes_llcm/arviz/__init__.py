"""Posteriors and predictions for ArviZ."""
