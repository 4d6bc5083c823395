"""Plots of models and results. matplotlib is imported only by the first call."""
