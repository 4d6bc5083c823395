"""The constructors of the conjugate models."""
