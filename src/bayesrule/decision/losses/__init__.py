"""Losses, and their expectations as functions of the action."""
