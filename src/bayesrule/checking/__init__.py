"""Test draws against the exact posterior, and samplers against a suite of such posteriors."""
