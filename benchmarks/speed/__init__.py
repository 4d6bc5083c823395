"""Wall time and peak memory of the public calls, beside their peers."""
