"""The Bayes action under a loss on a whole vector, by sample average approximation."""
