"""Build a design matrix from a formula and a table, with the same basis for the fitted rows and for all later ones.

formulaic parses the formula and encodes the contrasts. The factors are evaluated here, so that their values can be
validated before any matrix is built.
"""
