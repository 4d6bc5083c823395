"""Detect resampled particles: distinguish their duplicates from the ties of discrete draws or of Metropolis."""

from fractions import Fraction

import numpy as np

from bayesrule._types import Array

# Draws may be resampled if at least this many values, and this fraction of all values, recur after another value.
MIN_RECURRING, MIN_RECURRING_FRACTION = 10, 0.05
# They may also have collapsed onto this many distinct values, most of which are repeated.
COLLAPSED_PARTICLE_COUNTS = range(2, 30)
# Adjacent gaps between sorted continuous draws agree to within this relative tolerance one time in 40. If more than
# this fraction of them do, the values lie on a lattice, as counts and rounded numbers do, and ties are expected.
GAP_TOLERANCE, MIN_LATTICE_FRACTION = 0.05, 0.12
# For a smooth function of counts, the median second difference of the log gaps is below this. Random values give 2.
MAX_GAP_ROUGHNESS = 0.25
# Samples with fewer distinct values than these often meet those two tolerances at random, and get the strict one.
MIN_LATTICE_VALUES, MIN_SMOOTH_VALUES, STRICT_TOLERANCE = 16, 8, 1e-3
# Prices and ratios of counts are fractions with terms up to these limits, within this relative rounding error.
MAX_NUMERATOR, MAX_DENOMINATOR, FRACTION_TOLERANCE = 100_000, 10_000, 1e-13
# Rational approximation is slow, so it is applied to about this many values.
FRACTION_TEST_COUNT = 15
# With more draws than this, a central range is tested for ties first, which usually avoids a full sort.
MAX_SORTED_DRAWS = 20_000


def detect_resampling(values: Array, is_weighted: bool) -> bool:
    """Return whether ``values``, a vector of one element's draws, has duplicated particles of a continuous variable."""
    # Metropolis repeats a value only in consecutive draws, which the autocorrelation already accounts for.
    is_run_start = np.append(True, values[1:] != values[:-1])
    run_values = values if is_run_start.all() else values[is_run_start]
    if len(run_values) > MAX_SORTED_DRAWS and not _has_central_ties(run_values):
        return False
    run_values = np.sort(run_values)
    is_first = np.append(True, run_values[1:] != run_values[:-1])
    particle_count = int(np.count_nonzero(is_first))
    recurring_count = np.count_nonzero(is_first[:-1] & ~is_first[1:])
    has_many_duplicates = recurring_count >= max(MIN_RECURRING, MIN_RECURRING_FRACTION * particle_count)
    is_collapsed = (
        particle_count in COLLAPSED_PARTICLE_COUNTS and np.median(np.unique_counts(values).counts) >= MIN_RECURRING
    )
    if not (has_many_duplicates or is_collapsed):
        return False
    particles = run_values[is_first]
    log_gap_changes = np.diff(np.log(np.diff(particles)))
    gap_tolerance = GAP_TOLERANCE if particle_count >= MIN_LATTICE_VALUES else STRICT_TOLERANCE
    if np.count_nonzero(np.abs(log_gap_changes) < gap_tolerance) > MIN_LATTICE_FRACTION * len(log_gap_changes):
        return False
    if is_weighted and has_many_duplicates:  # weights indicate a particle sampler, whose values may be rounded
        return True
    max_roughness = MAX_GAP_ROUGHNESS if particle_count >= MIN_SMOOTH_VALUES else STRICT_TOLERANCE
    has_smooth_gaps = len(log_gap_changes) > 1 and np.median(np.abs(np.diff(log_gap_changes))) < max_roughness
    return not (has_smooth_gaps or _detect_simple_fractions(particles))


def _has_central_ties(values: Array) -> bool:
    """Return whether any of the central 4% of the values are equal. A range has all of a particle's copies or none."""
    low, high = np.quantile(values[:: len(values) // 2000], [0.48, 0.52])
    central = np.sort(values[(low <= values) & (values <= high)])
    return not np.diff(central).all()


def _detect_simple_fractions(distinct: Array) -> bool:
    """Return whether half of the values are integers, simple fractions, or their logs, exponentials or square roots."""
    sample = distinct[:: max(1, len(distinct) // FRACTION_TEST_COUNT)]
    # The cast and the transforms are applied to every value, whether or not it is within their domain.
    with np.errstate(over="ignore", under="ignore", divide="ignore", invalid="ignore"):
        if 2 * np.count_nonzero(sample % 1 == 0) >= len(sample):
            return True
        if np.array_equal(as_float32 := sample.astype(np.float32), sample):
            sample = as_float32.astype(str).astype(float)  # the decimals that were stored
        candidates = [sample, np.exp(sample), np.log(sample), np.square(sample)]
    return any(2 * sum(map(_is_simple_fraction, values.tolist())) >= len(sample) for values in candidates)


def _is_simple_fraction(value: float) -> bool:
    if not 0 < abs(value) <= MAX_NUMERATOR:
        return False
    fraction = Fraction(value).limit_denominator(MAX_DENOMINATOR)
    return abs(fraction.numerator) <= MAX_NUMERATOR and abs(fraction - value) <= FRACTION_TOLERANCE * abs(value)
