"""Convert users' arrays, frames, formulas and draws to validated, labelled arrays."""
