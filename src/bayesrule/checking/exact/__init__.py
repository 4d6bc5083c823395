"""Test draws against an exact posterior, through their normal scores."""
