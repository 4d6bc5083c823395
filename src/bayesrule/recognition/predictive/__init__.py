"""Variables on which no data depend."""
