"""Copy, evaluate and analyse a model's PyTensor graph."""
