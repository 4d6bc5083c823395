"""Dominance, admissibility and the improvement of rules."""
