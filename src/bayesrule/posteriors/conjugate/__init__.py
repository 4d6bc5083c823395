"""The beta, gamma and Dirichlet posteriors."""
