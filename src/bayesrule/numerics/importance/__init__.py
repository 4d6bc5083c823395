"""Importance sampling for rare events."""
