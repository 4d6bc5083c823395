"""The Bayes action of each element, under an elementwise loss."""
