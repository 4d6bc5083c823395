"""The limit on the number of dependent coefficients, which constructors, formulas and ``from_pymc`` share."""

# Their covariance matrix is dense, and takes 200 MB at this size.
MAX_COEFFICIENTS = 5_000


def validate_coefficient_count(count: int) -> None:
    if count > MAX_COEFFICIENTS:
        raise ValueError(
            f"{count:,} coefficients that depend on each other are past the limit of {MAX_COEFFICIENTS:,}."
        )
