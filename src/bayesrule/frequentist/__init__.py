"""Experiments, rules, risk, minimax and admissibility."""
