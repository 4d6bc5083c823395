"""Batched minimisation in one variable, and least-distance programming."""
