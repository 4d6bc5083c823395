"""Fit a smooth distribution to draws, by minimum chi-squared estimation of its quantile function.

The logarithm of the derivative of the quantile function is modelled as a Legendre series in the normal score. A
constant gives the normal distribution, a line the lognormal and a parabola the uniform. Parabolas also approximate the
gamma, Student t and beta distributions closely. Pearson's chi-squared is taken over cells of equal width in the normal
score, and the AIC selects the degree.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import special

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.numerics.records import Records

DEGREES = np.array([2, 4, 6, 8, 10])
# Enough cells to leave degrees of freedom for a test of the highest degree. Two more cells hold the tails.
CELL_COUNT = 32
# In normal scores divided by the outermost one, so from -1 to 1.
CELL_EDGES = np.linspace(-1, 1, CELL_COUNT + 1)
CELL_CENTRES = np.concatenate([[-1], (CELL_EDGES[1:] + CELL_EDGES[:-1]) / 2, [1]])
# The steps of the trapezoid rule in each cell, while fitting and in the final table. Linear interpolation in that table
# moves a mode by under a thousandth of a standard deviation.
FITTING_STEPS_PER_CELL = 2
TABLE_STEPS_PER_CELL = 128
# The starting point is itself a consistent estimate, so more steps gain nothing.
GAUSS_NEWTON_STEPS = 2
# Keeps the normal equations of a diverging fit solvable, so that the fit is rejected and does not raise.
RIDGE = 1e-10
# The noise is estimated from this many consecutive blocks of draws, each longer than a slow chain's autocorrelation.
BLOCK_COUNT = 20
# The noise is measured on polynomials of these degrees, which are those that distinguish the lower DEGREES.
NOISE_DEGREES = slice(5, 9)
# The gradient of a fit's log density is about a polynomial of two degrees more. A block's draws are described by these
# higher degrees, one for each of DEGREES, so that errors include what the fit omits.
TILT_DEGREES = np.array([6, 10, 14, 16, 16])
# Fewer effective draws than this cannot show that a distribution is smooth.
MIN_FIT_DRAWS = 100
# A fit is rejected at this level of Pearson's test, or if any interval has an excess of this many standard errors.
FIT_TEST_LEVEL = 0.002
MAX_EXCESS = 5
# The narrowest such interval has about this many expected draws.
MIN_EXPECTED_COUNT = 4
# A second mode counts only within this normal score. Further out, a few draws can make one at random.
MAX_MODE_SCORE = 2
# A density may have a kink, as a triangular one has. A polynomial rounds it, with a bias that more draws do not reduce.
# So a kink is tested at each of these normal scores, added to a polynomial of this degree.
KINK_SCORES = np.linspace(-1.6, 1.6, 17)
KINK_DEGREE = 4
# The AIC penalty of the kink. A smooth distribution overcomes it in about one fit of 50.
KINK_PENALTY = 6
# A kink is ignored if a parabola passes Pearson's test at this level.
PARABOLA_TEST_LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class QuantileFits(Records):
    """One fitted distribution for each series of draws."""

    # (series, point): the quantiles at evenly spaced normal scores from ``-max_score`` to ``max_score``.
    table: Array
    max_score: Array
    # (series, 2): the smallest and largest draws, which carry the mass beyond the table.
    extremes: Array
    # (series, block, term): the Legendre series of the relative difference between a block's density and the fit.
    tilts: Array
    # Whether the fit is unimodal and passes the tests against its draws.
    is_accepted: Array

    def compute_quantiles(self, series: Array, scores: Array) -> Array:
        """Return the quantiles at normal ``scores`` (row, point), clipped to the table. ``series`` indexes each row."""
        step_count = self.table.shape[1] - 1
        position = (np.clip(scores / self.max_score[series, None], -1, 1) + 1) * (step_count / 2)
        step = np.minimum(position.astype(int), step_count - 1)
        flat_index = step + (step_count + 1) * series[:, None]
        below, above = self.table.take(flat_index), self.table.take(flat_index + 1)
        return below + (position - step) * (above - below)

    def compute_normal_scores(self, series: Array, values: Array) -> Array:
        """Return the normal score of each of the ``values`` under the fit that ``series`` indexes, within the table."""
        relative_scores, grid = np.empty(len(values)), np.linspace(-1, 1, self.table.shape[1])
        order = np.argsort(series, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(series[order])) + 1) if len(series) else []:
            relative_scores[group] = np.interp(values[group], self.table[series[group[0]]], grid)
        return relative_scores * self.max_score[series]


@dataclass(frozen=True, eq=False)
class _Histograms(Records):
    """The draws of each series, binned at their own quantiles."""

    # (series, edge): the sample quantiles at the normal scores ``max_score * CELL_EDGES``.
    edges: Array
    # (series, block, cell): the fraction of each block's draws in each cell.
    fractions: Array
    max_score: Array
    # Kish's effective number of draws, which discounts repeated values.
    distinct_count: Array

    @classmethod
    def from_draws(cls, draws: Array, sorted_draws: Array) -> _Histograms:
        """Return the histogram of one series."""
        ranks = np.flatnonzero(np.concatenate([[True], sorted_draws[1:] != sorted_draws[:-1], [True]]))
        repeats = np.diff(ranks)
        distinct_count = len(draws) ** 2 / (repeats @ repeats)
        max_score = -special.ndtri(1 / max(distinct_count, MIN_FIT_DRAWS))
        levels = (ranks[:-1] + repeats / 2) / len(draws)
        levels[[0, -1]] = np.array([0.5, len(draws) - 0.5]) / len(draws)  # however often a chain repeated an extreme
        edges = np.interp(special.ndtr(max_score * CELL_EDGES), levels, sorted_draws[ranks[:-1]])
        block = np.arange(len(draws)) * BLOCK_COUNT // len(draws)
        cell = block * len(CELL_CENTRES) + np.searchsorted(edges, draws)
        counts = np.bincount(cell, minlength=BLOCK_COUNT * len(CELL_CENTRES))
        fractions = counts.reshape(1, BLOCK_COUNT, -1) * (BLOCK_COUNT / len(draws))
        return cls(edges[None], fractions, np.array([max_score]), np.array([distinct_count]))

    @property
    def masses(self) -> Array:
        """The probability of each (series, cell)."""
        return _compute_cell_masses(self.max_score[:, None] * CELL_EDGES)


# Tied edges and diverging fits give infinite or NaN parameters, and such a fit is rejected.
@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def fit_quantile_functions(draws: Array, sorted_draws: Array) -> QuantileFits:
    """Fit a distribution to each row of ``draws`` (series, draw). ``sorted_draws`` has the same rows, sorted."""
    histograms = _Histograms.concatenate(
        [_Histograms.from_draws(*pair) for pair in zip(draws, sorted_draws, strict=True)]
    )
    max_score = histograms.max_score
    # For polynomials that are orthonormal over the cells, the mean over n independent draws has variance 1 / n.
    legendre = legvander(CELL_CENTRES, TILT_DEGREES[-1])
    to_orthonormal = np.linalg.inv(np.linalg.qr(np.sqrt(histograms.masses)[..., None] * legendre, mode="r"))
    deviations = (histograms.fractions - histograms.fractions.mean(axis=1, keepdims=True)) @ legendre @ to_orthonormal
    noise_variance = deviations[..., NOISE_DEGREES].var(axis=1, ddof=1).mean(axis=1) / BLOCK_COUNT
    effective_count = np.minimum(1 / noise_variance, histograms.distinct_count)

    parameters, misfits = map(np.array, zip(*(_fit_degree(histograms, degree) for degree in DEGREES), strict=True))
    aic = effective_count * misfits + 2 * DEGREES[:, None]
    aic_choice = np.argmin(aic, axis=0)
    # The AIC oversmooths a distribution that needs more than a parabola, so the next higher degree is used for it.
    choice = np.where(aic_choice > 0, np.minimum(aic_choice + 1, len(DEGREES) - 1), 0)
    all_series, extremes = np.arange(len(draws)), sorted_draws[:, [0, -1]]
    table = _tabulate_quantiles(parameters[choice, all_series], max_score, TABLE_STEPS_PER_CELL)[0]

    is_accepted = (histograms.distinct_count >= MIN_FIT_DRAWS) & np.isfinite(table).all(axis=1)
    is_accepted &= _is_unimodal(parameters[aic_choice, all_series], max_score)
    kink_misfit = _compute_kink_misfit(histograms, parameters[DEGREES == KINK_DEGREE][0, :, : KINK_DEGREE + 2])
    parabola_p_value = special.chdtrc(CELL_COUNT - DEGREES[0] - 1, effective_count * misfits[0])
    has_kink = effective_count * kink_misfit + 2 * KINK_DEGREE + KINK_PENALTY < aic.min(axis=0)
    is_accepted &= ~(has_kink & (parabola_p_value < PARABOLA_TEST_LEVEL))

    observed_masses, mass_residuals = histograms.masses, np.zeros(histograms.masses.shape)
    grid = np.linspace(-1, 1, table.shape[1])
    for series in np.flatnonzero(is_accepted):
        edge_scores, draw_scores = (
            max_score[series] * np.interp(x[series], table[series], grid) for x in (histograms.edges, sorted_draws)
        )
        observed, fitted = observed_masses[series], _compute_cell_masses(edge_scores)
        mass_residuals[series] = observed - fitted
        # The Freeman-Tukey form of chi-squared, which is robust to nearly empty cells.
        chi_squared = 4 * effective_count[series] * np.sum((np.sqrt(observed) - np.sqrt(fitted)) ** 2)
        is_accepted[series] = special.chdtrc(CELL_COUNT - DEGREES[choice[series]] - 1, chi_squared) > FIT_TEST_LEVEL
        is_accepted[series] &= not _has_cluster(special.ndtr(draw_scores), effective_count[series])
    logger.debug("Smooth quantile functions fit %d of %d series of draws", is_accepted.sum(), len(draws))

    table = np.clip(table, extremes[:, :1], extremes[:, 1:])  # a loss may be undefined beyond the draws
    # This centres the blocks on the draws and not on the fit, so that their spread includes its bias.
    deviations += mass_residuals[:, None] @ legendre @ to_orthonormal
    is_kept = np.arange(legendre.shape[1]) <= TILT_DEGREES[choice, None, None]
    return QuantileFits(table, max_score, extremes, (deviations * is_kept) @ to_orthonormal.mT, is_accepted)


def _compute_cell_masses(edge_scores: Array) -> Array:
    return np.diff(special.ndtr(edge_scores), prepend=0, append=1)


def _integrate_derivatives(derivatives: Array, max_score: Array) -> Array:
    """Return the trapezoid integral from the median along the last axis, which spans ``[-max_score, max_score]``."""
    sums = np.cumsum(derivatives, axis=-1) - derivatives / 2
    step_count = derivatives.shape[-1] - 1
    return (sums - sums[..., step_count // 2, None]) * (2 * max_score[..., None] / step_count)


def _tabulate_quantiles(parameters: Array, max_score: Array, steps_per_cell: int) -> tuple[Array, Array, Array]:
    """Return the quantiles and their derivatives as (series, point), and the Legendre basis as (term, point).

    A row of ``parameters`` has the median, and then the Legendre series of the logarithm of the derivative.
    """
    basis = legvander(np.linspace(-1, 1, CELL_COUNT * steps_per_cell + 1), parameters.shape[1] - 2).T
    derivatives = np.exp(parameters[:, 1:] @ basis)
    return parameters[:, :1] + _integrate_derivatives(derivatives, max_score), derivatives, basis


def _convert_edge_shifts(histograms: _Histograms, shifts: Array, derivatives: Array) -> Array:
    """Return the Pearson residuals (series, column, cell) caused by ``shifts`` (series, column, edge) of the edges."""
    normal_density = np.exp(-((histograms.max_score[:, None] * CELL_EDGES) ** 2) / 2) / np.sqrt(2 * np.pi)
    density = normal_density / derivatives[:, ::FITTING_STEPS_PER_CELL]
    return np.diff(density[:, None] * shifts, prepend=0, append=0) / np.sqrt(histograms.masses)[:, None]


def _compute_residuals(histograms: _Histograms, quantiles: Array, derivatives: Array) -> Array:
    """Return the Pearson residuals of a fit as (series, 1, cell)."""
    shifts = histograms.edges - quantiles[:, ::FITTING_STEPS_PER_CELL]
    return _convert_edge_shifts(histograms, shifts[:, None], derivatives)


def _compute_jacobian(histograms: _Histograms, derivatives: Array, terms: Array) -> Array:
    """Return the Jacobian (series, parameter, cell) of the fit, for the median and then for each of the ``terms``."""
    shifts = _integrate_derivatives(derivatives[:, None] * terms, histograms.max_score[:, None])
    shifts = shifts[..., ::FITTING_STEPS_PER_CELL]
    return _convert_edge_shifts(histograms, np.concatenate([np.ones_like(shifts[:, :1]), shifts], axis=1), derivatives)


def _fit_degree(histograms: _Histograms, degree: int) -> tuple[Array, Array]:
    """Return each series' parameters, padded to the highest degree, and its chi-squared per draw."""
    # The starting point is a weighted regression of the logarithms of the cell widths.
    weights = np.sqrt(histograms.masses)[:, None, 1:-1]
    log_derivatives = np.log(np.diff(histograms.edges) / (histograms.max_score[:, None] * np.diff(CELL_EDGES)))
    start = _solve_least_squares(weights * legvander(CELL_CENTRES[1:-1], degree).T, weights * log_derivatives[:, None])
    parameters = np.column_stack([histograms.edges[:, CELL_COUNT // 2], start])
    for step in range(GAUSS_NEWTON_STEPS + 1):
        quantiles, derivatives, basis = _tabulate_quantiles(parameters, histograms.max_score, FITTING_STEPS_PER_CELL)
        residuals = _compute_residuals(histograms, quantiles, derivatives)
        if step < GAUSS_NEWTON_STEPS:
            parameters += _solve_least_squares(_compute_jacobian(histograms, derivatives, basis), residuals)
    misfit = np.nan_to_num((residuals**2).sum(axis=(1, 2)), nan=np.inf)
    return np.pad(parameters, [(0, 0), (0, DEGREES[-1] - degree)]), misfit


def _compute_kink_misfit(histograms: _Histograms, parameters: Array) -> Array:
    """Return the chi-squared per draw of each fit after its best kink is added, to first order (a score test)."""
    quantiles, derivatives, basis = _tabulate_quantiles(parameters, histograms.max_score, FITTING_STEPS_PER_CELL)
    scores = histograms.max_score[:, None] * np.linspace(-1, 1, derivatives.shape[1])
    kinks = _compute_jacobian(histograms, derivatives, np.abs(scores[:, None] - KINK_SCORES[:, None]))[:, 1:]
    residuals = _compute_residuals(histograms, quantiles, derivatives)
    # Project out what the polynomial can fit by itself.
    span = np.linalg.qr(np.nan_to_num(_compute_jacobian(histograms, derivatives, basis).mT, posinf=0, neginf=0))[0]
    kinks, residuals = (rows - rows @ span @ span.mT for rows in (kinks, residuals))
    gains = np.vecdot(kinks, residuals) ** 2 / np.vecdot(kinks, kinks)
    return np.vecdot(residuals, residuals)[:, 0] - gains.max(axis=1)


def _solve_least_squares(columns: Array, target: Array) -> Array:
    """Return the coefficients of ``columns`` (series, column, cell) that best fit ``target`` (series, 1, cell).

    A series with NaN in its input gets NaN, and does not affect the others.
    """
    norms = np.linalg.norm(columns, axis=2, keepdims=True)
    unit = np.nan_to_num(columns / norms, posinf=0, neginf=0)
    return (np.linalg.solve(unit @ unit.mT + RIDGE * np.eye(unit.shape[1]), unit @ target.mT) / norms)[..., 0]


def _is_unimodal(parameters: Array, max_score: Array) -> Array:
    derivatives = _tabulate_quantiles(parameters, max_score, FITTING_STEPS_PER_CELL)[1]
    scores = max_score[:, None] * np.linspace(-1, 1, derivatives.shape[1])
    is_rising = np.diff(-(scores**2) / 2 - np.log(derivatives)) > 0
    is_antimode = ~is_rising[:, :-1] & is_rising[:, 1:]
    return ~(is_antimode & (np.abs(scores[:, 1:-1]) < MAX_MODE_SCORE)).any(axis=1)


def _has_cluster(levels: Array, effective_count: float) -> bool:
    """Return whether any dyadic interval holds too many of the uniform ``levels``, as a narrow mode in a cell does."""
    depth = max(int(np.log2(effective_count / MIN_EXPECTED_COUNT)), 1)
    counts = np.bincount((levels * 2**depth).astype(int), minlength=2**depth) * (effective_count / len(levels))
    for _ in range(depth):
        if 2 * special.kl_div(counts.max(), counts.mean()) > MAX_EXCESS**2:  # the Poisson deviance
            return True
        counts = counts[::2] + counts[1::2]
    return False
