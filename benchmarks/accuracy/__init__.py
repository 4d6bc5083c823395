"""Errors of deterministic results, against independent references."""
