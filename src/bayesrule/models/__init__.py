"""Models: a prior and data, with their posterior, predictive distribution and evidence."""
