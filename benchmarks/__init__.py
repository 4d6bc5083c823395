"""Benchmarks of speed, accuracy and calibration. ``__main__.py`` runs them."""
