"""Experiments: models before their data."""
