"""Minimax rules and least favourable priors."""
