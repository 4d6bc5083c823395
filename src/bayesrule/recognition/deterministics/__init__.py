"""The values and marginals of a model's Deterministics."""
