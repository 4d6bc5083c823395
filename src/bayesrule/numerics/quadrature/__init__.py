"""Adaptive quadrature in one dimension."""
