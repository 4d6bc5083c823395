"""Losses, and the minimisation of posterior expected loss."""
