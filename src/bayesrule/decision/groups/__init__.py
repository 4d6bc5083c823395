"""The probability that each group is best, and its difference from a baseline."""
