"""Effective sample sizes, and MCMC convergence diagnostics that need no exact posterior."""
