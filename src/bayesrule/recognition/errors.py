"""The errors for a model that has no conjugate match, or cannot be solved."""

from bayesrule.posteriors.base import NotConjugateError

__all__ = ["NoMatchError", "NotConjugateError", "build_unsolvable_error"]


class NoMatchError(Exception):
    """A connected component is not of a matcher's conjugate family, so it is integrated numerically."""


def build_unsolvable_error(reason: str) -> NotConjugateError:
    return NotConjugateError(
        f"This model's posterior cannot be found without MCMC, since {reason}; sample it, and pass its trace in place "
        "of the model."
    )
