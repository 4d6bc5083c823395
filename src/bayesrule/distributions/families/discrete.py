"""The marginals of finite discrete distributions and of the beta-binomial family, and binomial quantiles."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.families.continuous import Betas
from bayesrule.distributions.families.special import compute_beta_binomial_logpmf
from bayesrule.distributions.families.tails import compute_beta_binomial_tail, compute_binomial_tail
from bayesrule.distributions.marginals import Countable
from bayesrule.distributions.piecewise import Formula, recompute_masked
from bayesrule.distributions.quantiles import CountInverse, Level, compute_normal_score, has_reached
from bayesrule.numerics.chunking import slice_chunks

# A sum over the values of one element has at most this many terms.
MAX_ATOMS = 2**22
# The tails of a beta-binomial with more trials than this are integrated, not tabulated.
MAX_TABULATED_TRIALS = 100_000
# A chunk of tables has this many entries, which holds ten of the longest.
TABLE_ENTRIES_PER_CHUNK = 2**20


@dataclass(frozen=True, eq=False)
class Atoms(Countable):
    """Finite distributions. ``points`` and ``masses`` are (element, atom), with the points sorted."""

    points: Array
    masses: Array

    @classmethod
    def from_unsorted(cls, points: Array, masses: Array) -> Atoms:
        points, masses = np.broadcast_arrays(points, masses)
        order = np.argsort(points, axis=-1)
        return cls(np.take_along_axis(points, order, -1), np.take_along_axis(masses, order, -1))

    def support(self) -> tuple[float, float]:
        return float(self.points.min()), float(self.points.max())

    def enumerate_atoms(self) -> tuple[Array, Array]:
        return self.points, self.masses

    def iterate_pmfs(self, omitted_mass: float, max_count: int) -> Iterator[tuple[Array, Array]]:
        for points, masses in zip(self.points, self.masses, strict=True):
            distinct, inverse = np.unique(points[masses > 0], return_inverse=True)
            yield distinct, np.bincount(inverse, masses[masses > 0])

    def mean(self) -> Array:
        return np.vecdot(self.points, self.masses)

    def var(self) -> Array:
        return np.vecdot((self.points - self.mean()[..., None]) ** 2, self.masses)

    def compute_tail(self, x: Array, upper: Array) -> Array:
        is_above = self.points > x[..., None]
        return _select_tail(np.vecdot(~is_above, self.masses), np.vecdot(is_above, self.masses), upper)

    def quantile(self, level: Level) -> Array:
        cdf, sf = _accumulate_masses(self.masses)
        upper = level.upper[..., None]
        is_reached = has_reached(np.where(upper, sf, cdf), level.compute_relaxed_tail()[..., None], upper)
        index = np.argmax(is_reached & (cdf > 0), axis=-1, keepdims=True)
        points = np.broadcast_to(self.points, (*index.shape[:-1], self.points.shape[-1]))
        return np.take_along_axis(points, index, -1)[..., 0]

    @np.errstate(divide="ignore")
    def logpdf(self, x: Array) -> Array:
        return np.log(np.vecdot(self.points == x[..., None], self.masses))

    def compute_expected_excess(self, threshold: Array) -> Array:
        return np.vecdot(np.maximum(self.points - threshold[..., None], 0), self.masses)

    def compute_log_mgf(self, t: Array | float) -> Array:
        deviations = self.points - self.mean()[..., None]
        return special.logsumexp(np.asarray(t)[..., None] * deviations, b=self.masses, axis=-1)

    @np.errstate(divide="ignore")
    def compute_raw_moment(self, order: int) -> Array:
        return np.vecdot(np.where(self.masses > 0, self.points, 1.0) ** order, self.masses)


def _accumulate_masses(masses: Array) -> tuple[Array, Array]:
    """Return the CDF and the survival function at each point of the last axis, each summed from its own tail."""
    sf = np.zeros(masses.shape)
    sf[..., :-1] = np.cumsum(masses[..., :0:-1], axis=-1)[..., ::-1]
    return np.cumsum(masses, axis=-1), sf


def _select_tail(cdf: Array, sf: Array, upper: Array) -> Array:
    """Return ``sf`` where ``upper``, and else ``cdf``. The larger is taken as 1 minus the smaller, so it reaches 1."""
    tail, opposite = np.where(upper, sf, cdf), np.where(upper, cdf, sf)
    return np.where(tail <= opposite, tail, 1 - opposite)


class Counts(Countable):
    """Marginals on consecutive integers, whose atoms are tabulated from ``logpdf``."""

    @abstractmethod
    def find_count_range(self) -> tuple[Array, Array]:
        """Return the first and last count of each element that a sum should include."""

    def count_atoms(self) -> int:
        low, high = self.find_count_range()
        return int((high - low).max()) + 1

    def tabulate_pmf(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Return the counts from ``low`` to ``high`` and their masses, (element, atom), padded with masses of 0."""
        counts = low[:, None] + np.arange((high - low).max() + 1)
        masses = np.where(counts <= high[:, None], np.exp(self.take(np.s_[:, None]).logpdf(counts)), 0.0)
        return np.minimum(counts, high[:, None]), masses


@dataclass(frozen=True, eq=False)
class BetaBinomials(Counts):
    n: Array
    alpha: Array
    beta: Array

    def support(self) -> tuple[float, float]:
        return 0.0, float(self.n.max())

    def mean(self) -> Array:
        return self.n * Betas(self.alpha, self.beta).mean()

    def var(self) -> Array:
        return self.n * (self.n + self.alpha + self.beta) * Betas(self.alpha, self.beta).var()

    def logpdf(self, x: Array) -> Array:
        is_in_support = (x >= 0) & (x <= self.n) & (x == np.floor(x))
        log_mass = compute_beta_binomial_logpmf(np.where(is_in_support, x, 0), self.n, self.alpha, self.beta)
        return np.where(is_in_support, log_mass, -np.inf)

    def compute_expected_excess(self, threshold: Array) -> Array:
        # The size-biased count is 1 plus a count with one trial fewer and alpha + 1.
        size_biased = BetaBinomials(np.maximum(self.n - 1, 0), self.alpha + 1, self.beta)
        return self.mean() * size_biased.sf(threshold - 1) - threshold * self.sf(threshold)

    def find_count_range(self) -> tuple[Array, Array]:
        return np.zeros(self.n.shape), self.n

    def enumerate_atoms(self) -> tuple[Array, Array]:
        if self.count_atoms() > MAX_ATOMS:
            raise ValueError(
                f"A sum over {self.count_atoms():,} counts exceeds the limit of {MAX_ATOMS:,}. Use method='draws'."
            )
        return self.tabulate_pmf(*self.find_count_range())

    def compute_tail(self, x: Array, upper: Array) -> Array:
        k = np.floor(x)
        clipped = np.clip(k, 0, np.maximum(self.n - 1, 0))
        tail = self._dispatch_query(_TailTable.look_up_tail, _integrate_tail, clipped, upper)
        return np.where(k < 0, upper, np.where(k >= self.n, ~upper, tail))

    def quantile(self, level: Level) -> Array:
        query = level.tail, level.upper, level.is_complement
        return self._dispatch_query(_TailTable.look_up_quantile, _invert_integrated_tail, *query)

    def _dispatch_query(self, look_up: Formula, integrate: Formula, *query: Array) -> Array:
        """Return ``look_up(table, row, *query)`` for elements with few trials, else ``integrate(marginals, *query)``.

        Both get flat arrays, with one entry for each pair of an element and a query.
        """
        parameters = np.broadcast_arrays(self.n, self.alpha, self.beta)
        flat = BetaBinomials(*(parameter.ravel() for parameter in parameters))
        element, *columns = np.broadcast_arrays(np.arange(len(flat)).reshape(parameters[0].shape), *query)
        result = np.empty(element.shape)
        is_integrated = flat.n > MAX_TABULATED_TRIALS
        if (mask := is_integrated[element]).any():
            result[mask] = integrate(flat.take(element[mask]), *(column[mask] for column in columns))
        tabulated = np.flatnonzero(~is_integrated)
        for chunk in slice_chunks(len(tabulated), int(flat.n[tabulated].max(initial=0)) + 1, TABLE_ENTRIES_PER_CHUNK):
            index = tabulated[chunk]
            mask = (element >= index[0]) & (element <= index[-1]) & ~is_integrated[element]
            row = np.searchsorted(index, element[mask])
            result[mask] = look_up(_TailTable(flat.take(index)), row, *(column[mask] for column in columns))
        return result

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.binomial(self.n.astype(np.int64), Betas(self.alpha, self.beta).rvs(shape, rng))


class _TailTable:
    """The CDF and the survival function of some beta-binomials at every count, both (row, count)."""

    def __init__(self, marginals: BetaBinomials) -> None:
        cdf, sf = _accumulate_masses(marginals.enumerate_atoms()[1])
        self.marginals = marginals
        self.cdf = cdf / cdf[:, -1:]
        self.sf = sf / cdf[:, -1:]

    def look_up_tail(self, row: Array, k: Array, upper: Array) -> Array:
        count = k.astype(int)
        return _select_tail(self.cdf[row, count], self.sf[row, count], upper)

    def look_up_quantile(self, row: Array, *level_fields: Array) -> Array:
        mean = self.marginals.mean()
        inverse = CountInverse(lambda k, upper, row: self.look_up_tail(row, k, upper), lambda _, upper, row: mean[row])
        return inverse(Level(*level_fields), row, support=(0.0, self.marginals.n[row]))


def _integrate_tail(marginals: BetaBinomials, k: Array, upper: Array) -> Array:
    parameters = marginals.n, marginals.alpha, marginals.beta
    tail = compute_beta_binomial_tail(k, upper, *parameters)
    # The larger tail is 1 minus the smaller, as in a table.
    return recompute_masked(
        tail > 0.5, tail, lambda *query: 1 - compute_beta_binomial_tail(*query), k, ~upper, *parameters
    )


def _invert_integrated_tail(marginals: BetaBinomials, *level_fields: Array) -> Array:
    inverse = CountInverse(compute_beta_binomial_tail, _guess_beta_binomial_quantile)
    return inverse(Level(*level_fields), marginals.n, marginals.alpha, marginals.beta, support=(0.0, marginals.n))


def _guess_beta_binomial_quantile(tail: Array, upper: Array, n: Array, alpha: Array, beta: Array) -> Array:
    """Approximate the fraction of successes by the Beta variable with the same mean and variance."""
    shrinkage = (n - 1) / (n + alpha + beta)
    return n * Betas(alpha * shrinkage, beta * shrinkage).quantile(Level(tail, upper, np.array(False)))


def compute_binomial_quantile(level: Level, n: Array, rate: Array) -> Array:
    """Return the quantile of the number of successes in ``n`` trials at a known ``rate``."""
    return CountInverse(compute_binomial_tail, _guess_binomial_quantile)(level, n, rate, support=(0.0, n))


def _guess_binomial_quantile(tail: Array, upper: Array, n: Array, rate: Array) -> Array:
    """Return the normal approximation, with the Cornish-Fisher correction for skewness."""
    z = compute_normal_score(tail, upper)
    return n * rate + z * np.sqrt(n * rate * (1 - rate)) + (1 - 2 * rate) * (z * z - 1) / 6
