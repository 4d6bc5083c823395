"""Match the connected components of a model to conjugate families."""
