"""The conjugate posterior of Gaussian regressions."""
