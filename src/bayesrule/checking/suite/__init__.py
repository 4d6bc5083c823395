"""Validate a sampler or a transition kernel on a suite of targets."""
