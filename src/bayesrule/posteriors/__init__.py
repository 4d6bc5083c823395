"""Posteriors on plain arrays: the conjugate families, numerical integration, and products and mixtures of those."""
