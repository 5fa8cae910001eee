"""Predictions as files, for people and for annotation tools."""
