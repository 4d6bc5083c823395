"""Relative errors of a distribution's tails, quantiles, log density and moments, against mpmath.

The error of a quantile is that of the probability of its smaller tail. Errors are backward errors: a value is right if
it is right for some x within a few units in the last place (ULP).
"""

import math
import sys

import mpmath as mp
import numpy as np

import bayesrule as br
from reference_models import mpmath_distributions as references

MEASURES = ("cdf", "sf", "ppf", "isf", "logpdf", "mean", "var")
MAX_ULP_COUNT = 4
# Smaller probabilities are close to underflow, so their errors are relative to this value.
MIN_PROBABILITY = 1e-300


def compute_relative_error(value, *allowed, floor=MIN_PROBABILITY):
    """Return the distance of ``value`` from the range of ``allowed``, relative to their size."""
    if not np.isfinite(value):
        return 0.0 if str(float(value)) in {str(float(bound)) for bound in allowed} else math.inf
    nearest = min(max(mp.mpf(float(value)), min(allowed)), max(allowed))
    return float(abs(float(value) - nearest) / max(abs(nearest), floor)) if mp.isfinite(nearest) else math.inf


def compute_rounding_interval(family, parameters, x):
    """Return the ends of the interval within MAX_ULP_COUNT units in the last place of ``x``."""
    size = abs(x)
    if family == "GeneralizedGamma" and x > 0:
        # This family is computed on the log scale, so the ULP is that of the logarithm.
        size *= 1 + abs(math.log(x)) + abs(math.log(parameters[1]))
    if family == "LogGamma":
        size += abs(parameters[1]) + 1
    radius = (
        MAX_ULP_COUNT * max(mp.mpf(float(size)) if math.isfinite(size) else mp.mpf(x) * 1000, 2.0**-1022) * 2.0**-52
    )
    return mp.mpf(x) - radius, mp.mpf(x) + radius


def compute_point_errors(family, parameters, reference, x, values):
    """Return the errors of cdf, sf and logpdf at the quantile ``x``, and the tails at the points that bracket it."""
    if math.isinf(x):
        limit = (0, 1) if x < 0 else (1, 0)
        return {}, [reference.compute_tails(mp.mpf(math.copysign(sys.float_info.max, x))), limit]
    if family == "BetaBinomial":
        points, tails = [x], [reference.compute_tails(x)]
        bracketing_tails = [reference.compute_tails(x - 1), *tails]
    else:
        points = compute_rounding_interval(family, parameters, x)
        bracketing_tails = tails = [reference.compute_tails(point) for point in points]
    errors = {
        "cdf": compute_relative_error(values["cdf"], *(below for below, _ in tails)),
        "sf": compute_relative_error(values["sf"], *(above for _, above in tails)),
    }
    if all(below > 0 and above > 0 for below, above in tails):
        densities = (reference.logpdf(point) for point in (*points, mp.mpf(x)))
        errors["logpdf"] = compute_relative_error(values["logpdf"], *densities, floor=1)
    return errors, bracketing_tails


def compute_max_errors(family, parameters, levels):
    """Return the maximum error of each of MEASURES over the quantiles at ``levels``, for one distribution."""
    marginals = getattr(br, family)(*parameters).marginals
    with mp.workdps(references.DIGITS):
        reference = getattr(references, family)(*parameters)
        mean, variance = reference.compute_moments()
        max_errors = dict.fromkeys(MEASURES, 0.0)
        max_errors |= {
            "mean": compute_relative_error(marginals.mean()[0], mean),
            "var": compute_relative_error(marginals.var()[0], variance),
        }
        for inverse, side in (("ppf", 0), ("isf", 1)):
            quantiles = getattr(marginals, inverse)(levels)
            finite = np.where(np.isfinite(quantiles), quantiles, 1.0)
            columns = {name: getattr(marginals, name)(finite) for name in ("cdf", "sf", "logpdf")}
            for row, (level, x) in enumerate(zip(levels, quantiles, strict=True)):
                values = {name: column[row] for name, column in columns.items()}
                errors, bracketing_tails = compute_point_errors(family, parameters, reference, float(x), values)
                tail, nearer = (level, side) if level <= 0.5 else (1 - level, 1 - side)
                # For a discrete distribution, a level near 1 represents every level that rounds to it.
                rounding = 2.0**-54 if family == "BetaBinomial" and level > 0.5 else 0
                allowed = (mp.mpf(tails[nearer]) + sign * rounding for tails in bracketing_tails for sign in (-1, 1))
                errors[inverse] = compute_relative_error(tail, *allowed)
                max_errors |= {name: max(max_errors[name], error) for name, error in errors.items()}
    return max_errors
