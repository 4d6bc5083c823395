"""Run the catalogue's moment tests on normal scores, and combine them by a weighted Bonferroni correction.

Each is a t test of a series' mean, whose standard error accounts for autocorrelation and importance weights.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesrule._types import Array
from bayesrule.checking.exact import catalogue
from bayesrule.checking.exact.catalogue import BONFERRONI_WEIGHTS, SQRT_TWO, TESTS
from bayesrule.checking.inference.effective_size import SeriesSummary, count_interleaved_walkers, summarise_series
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.records import Records

# Pairs are screened within blocks of this many elements, and this many of the most extreme in each are tested.
PAIR_BLOCK_SIZE, MAX_PAIRS_PER_BLOCK = 512, 24
# The seeded randomisation of rounded draws depends on this chunk size.
MAX_CHUNK_VALUES = 2**19
# The cosines of these frequencies are screened on a histogram with this many equiprobable bins.
FREQUENCIES, BIN_COUNT = np.arange(5, 41), 256
# The autocorrelation time of a chain that stays near the centre is raised by at most this factor.
MAX_TIME_CORRECTION = 4.0
# The normal score of the joint radius is interpolated between these scores.
TABULATED_SCORES = np.linspace(-6.0, 6.0, 121)
# A run that lacks the largest weights by chance is biased, and underestimates its error. So the error of a weighted
# mean is widened by this many times the contribution of its most influential draw.
INFLUENCE_MULTIPLIER = 3.0
# Over the posterior, a tail probability to the power -p has the mean 1 / (1 - p). So, by Markov's inequality, that
# probability to the power p, divided by the draw's weight and by 1 - p, is a p-value under any proposal.
TAIL_POWER = 0.9
# The element index of a test that has no first element, or no second one.
NO_ELEMENT = -1


@dataclass(frozen=True, eq=False)
class Outcomes(Records):
    """One record for each test that was run.

    ``test`` is a key of ``TESTS``, and ``first`` and ``second`` are the indices of the tested parameters. ``statistic``
    is the absolute t statistic, which still ranks the tests whose p-values underflow.
    """

    test: Array
    first: Array
    second: Array
    mean: Array
    statistic: Array
    p_value: Array
    bonferroni_weight: Array
    effective_draws: Array
    degrees_of_freedom: Array

    @property
    def adjusted_p_value(self) -> Array:
        return np.minimum(self.p_value / self.bonferroni_weight, 1.0)


@dataclass(frozen=True, eq=False)
class _Measurement:
    """The series of one test, for some parameters or pairs of parameters."""

    test: str
    first: Array
    second: Array
    summary: SeriesSummary


class Battery:
    """Accumulates tests of normal scores ``z`` (parameter, chain, draw), which are added in chunks of parameters.

    In each method, ``indices`` are the parameters in the rows of ``z``. ``weights`` is (chain, draw), with mean 1.
    """

    def __init__(self, draw_count: int, parameter_count: int, weights: Array | None) -> None:
        self.draw_count, self._parameter_count = draw_count, parameter_count
        self._weights = None if weights is None else weights.astype(np.float32)
        self.walker_count = 0  # unknown until the first scores are added
        self._measurements: list[_Measurement] = []
        self._test_counts = Counter[str]()  # by kind, including the tests that screening skips
        self._joint_element_count = 1
        # The absolute normal score and the weight of each parameter's most extreme draw.
        self._outlier_scores, self._outlier_weights = np.ones((2, parameter_count), dtype=np.float32)

    def _apply_weights(self, series: Array) -> Array:
        return series if self._weights is None else series * self._weights

    def _measure_series(self, test: str, series: Array, first: Array, second: Array | None = None) -> None:
        if self._weights is not None:
            # The error of a weighted mean is that of the unweighted mean of the weighted deviations.
            mean = self._apply_weights(series).mean(axis=(1, 2), keepdims=True)
            deviations = self._apply_weights(series - mean)
            norm = np.linalg.norm(deviations, axis=(1, 2))
            max_influence = np.abs(deviations).max(axis=(1, 2)) / np.where(norm > 0, norm, 1)
            series = mean + deviations * (1 + INFLUENCE_MULTIPLIER * max_influence[:, None, None])
        second = np.full(len(first), NO_ELEMENT) if second is None else second
        self._measurements.append(_Measurement(test, first, second, summarise_series(series, self.walker_count)))

    def _add_test(self, test: str, series: Array, indices: Array) -> None:
        self._test_counts[TESTS[test].kind] += len(indices)
        self._measure_series(test, series, indices)

    def _screen_sums(self, absolute_sums: Array, test_count: int) -> Array:
        """Return the indices of the sums that could be significant among ``test_count`` tests.

        No effective sample size exceeds the number of draws, so the threshold is that for independent draws.
        """
        return np.flatnonzero(absolute_sums > -special.ndtri(0.5 / max(test_count, 1)) * self.draw_count**0.5)

    def add_marginal_tests(self, z: Array, indices: Array) -> None:
        self.walker_count = self.walker_count or count_interleaved_walkers(z)
        u = catalogue.compute_centred_cdf(z)
        self._add_test("mean", z, indices)
        self._add_test("variance", catalogue.standardise_squares(z), indices)
        self._add_test("skew", catalogue.evaluate_legendre_3(u), indices)
        self._add_test("kurtosis", catalogue.evaluate_legendre_4(u), indices)
        self._add_cosine_tests(u, indices)
        self._add_outlier_tests(np.abs(z).reshape(len(z), -1), indices)

    def _add_outlier_tests(self, magnitudes: Array, indices: Array) -> None:
        """Record the most extreme of ``magnitudes`` (parameter, draw). A draw with a small weight is less extreme."""
        self._test_counts["outlier"] += len(indices)
        if self._weights is None:
            self._outlier_scores[indices] = magnitudes.max(axis=1)
            return
        weights = self._weights.ravel()
        with np.errstate(divide="ignore"):
            draws = (TAIL_POWER * magnitudes**2 / 2 + np.log(weights)).argmax(axis=1)
        self._outlier_scores[indices] = magnitudes[np.arange(len(indices)), draws]
        self._outlier_weights[indices] = weights[draws]

    def _add_cosine_tests(self, u: Array, indices: Array) -> None:
        """Screen all frequencies on a histogram of the centred CDF ``u``, and test each parameter's most extreme."""
        offsets = BIN_COUNT * np.arange(len(u))[:, None, None]
        bins = np.minimum((u + 1) * (BIN_COUNT / 2), BIN_COUNT - 1).astype(int) + offsets
        weights = None if self._weights is None else np.broadcast_to(self._weights, u.shape).ravel()
        histograms = np.bincount(bins.ravel(), weights, BIN_COUNT * len(u)).reshape(len(u), BIN_COUNT)
        bin_centres = (2 * np.arange(BIN_COUNT) + 1) / BIN_COUNT - 1
        sums = np.abs(histograms @ catalogue.evaluate_cosine(bin_centres[:, None], FREQUENCIES))
        self._test_counts["fine"] += sums.size
        selected = self._screen_sums(sums.max(axis=1), len(FREQUENCIES) * self._parameter_count)
        if len(selected):
            frequencies = FREQUENCIES[sums[selected].argmax(axis=1), None, None]
            self._measure_series("fine shape", catalogue.evaluate_cosine(u[selected], frequencies), indices[selected])

    def add_conditional_tests(self, z: Array, indices: Array) -> None:
        """Add the tests of the normal scores ``z`` of parameters conditional on others."""
        self._add_test("conditional mean", z, indices)
        self._add_test("conditional variance", catalogue.standardise_squares(z), indices)

    def add_joint_tests(self, all_scores: Array, indices: Array) -> None:
        """Add the tests that the rows ``indices`` of ``all_scores`` are independent."""
        if len(indices) < 2:
            return
        self._joint_element_count = count = len(indices)
        total, squared_radius = np.zeros((2, 1, *all_scores.shape[1:]), dtype=np.float32)
        for block in slice_chunks(count, max_values=PAIR_BLOCK_SIZE):
            z = all_scores[indices[block]]
            total += z.sum(axis=0)
            squared_radius += np.einsum("icd,icd->cd", z, z)
            self._add_pair_tests(z, indices[block])
        no_element = np.array([NO_ELEMENT])
        common_score, radius_score = total * count**-0.5, _normalise_chi_squared(squared_radius, count)
        self._add_test("radius", (squared_radius - count) * (2 * count) ** -0.5, no_element)
        self._add_test("radius spread", catalogue.standardise_squares(radius_score), no_element)
        self._add_test("common mean", common_score, no_element)
        self._add_test("common variance", catalogue.standardise_squares(common_score), no_element)

    def _add_pair_tests(self, z: Array, indices: Array) -> None:
        """Screen all pairs of rows of ``z`` with one matrix product, and test the most extreme."""
        count = len(z)
        squares = catalogue.evaluate_legendre_2(catalogue.compute_centred_cdf(z))
        unordered, ordered = np.triu_indices(count, 1), np.nonzero(~np.eye(count, dtype=bool))
        for test, left, right, pairs in (
            ("correlation", z, z, unordered),
            ("funnel", z, squares, ordered),
            ("tail dependence", squares, squares, unordered),
        ):
            sums = np.abs((self._apply_weights(left).reshape(count, -1) @ right.reshape(count, -1).T)[pairs])
            self._test_counts["dependence"] += len(sums)
            selected = self._screen_sums(sums, 2 * count * (count - 1))
            selected = selected[np.argsort(sums[selected])[-MAX_PAIRS_PER_BLOCK:]]
            for chunk in slice_chunks(len(selected), self.draw_count, MAX_CHUNK_VALUES):
                first, second = (rows[selected[chunk]] for rows in pairs)
                self._measure_series(test, left[first] * right[second], indices[first], indices[second])

    def evaluate_tests(self, inflation: float, margin: float) -> Outcomes:
        """Return the outcomes of all tests, with the null hypothesis that no error exceeds ``margin``.

        ``inflation`` is a further factor on the variance of every mean, as from repeated draws.
        """
        return Outcomes.concatenate(
            [self._evaluate_moment_tests(inflation, margin), self._evaluate_outlier_tests(margin)]
        )

    def _compute_bonferroni_weight(self, test: str) -> float:
        kind = TESTS[test].kind
        total_weight = sum(BONFERRONI_WEIGHTS[tested_kind] for tested_kind in self._test_counts)
        return BONFERRONI_WEIGHTS[kind] / total_weight / self._test_counts[kind]

    def _evaluate_moment_tests(self, inflation: float, margin: float) -> Outcomes:
        names = [measurement.test for measurement in self._measurements]
        counts = [len(measurement.first) for measurement in self._measurements]
        summary = SeriesSummary.concatenate([measurement.summary for measurement in self._measurements])
        tests = np.repeat(names, counts)
        time, degrees_of_freedom = summary.select_times([tests == name for name in set(names)])
        is_square = np.repeat([TESTS[name].is_square for name in names], counts)
        ratio = np.where(is_square, _to_positive_variance_ratio(summary.mean), 1.0)
        # A slow chain that stays near the centre by chance crosses it more often, which biases its time low.
        time_correction = 1 + (1 - 1 / time) * (np.clip(1 / ratio, 1, MAX_TIME_CORRECTION) - 1)
        design_effect = 1.0 if self._weights is None else float(np.mean(self._weights**2))
        effective_draws = self.draw_count / (time * time_correction * inflation * design_effect)
        degrees_of_freedom = degrees_of_freedom / time_correction
        bounds = [TESTS[name].bound_mean(margin, self._joint_element_count) for name in names]
        null_mean = np.clip(summary.mean, *np.repeat(bounds, counts, axis=0).T)
        square_deviation = _symmetrise_variance_ratio(ratio / _to_positive_variance_ratio(null_mean))
        deviation = np.where(is_square, square_deviation, summary.mean - null_mean)
        # The sample variance replaces the theoretical variance of 1 where it is larger.
        variance = np.maximum(summary.variance / design_effect / ratio**2, 1.0)
        statistic = np.abs(deviation) * np.sqrt(effective_draws / variance)
        return Outcomes(
            test=tests,
            first=np.concatenate([measurement.first for measurement in self._measurements]),
            second=np.concatenate([measurement.second for measurement in self._measurements]),
            mean=summary.mean,
            statistic=statistic,
            p_value=2 * special.stdtr(degrees_of_freedom, -statistic),
            bonferroni_weight=np.repeat([self._compute_bonferroni_weight(name) for name in names], counts),
            # With weights, an excess variance comes from the weights, and so reduces the effective sample size.
            effective_draws=effective_draws if self._weights is None else effective_draws / variance,
            degrees_of_freedom=degrees_of_freedom,
        )

    def _evaluate_outlier_tests(self, margin: float) -> Outcomes:
        """Test each parameter's most extreme draw by a union bound, which holds under any autocorrelation."""
        count = self._parameter_count
        statistic = (self._outlier_scores.astype(float) - margin) / (1 + margin)
        probability = 2 * special.ndtr(-statistic)
        if self._weights is not None:
            probability = probability**TAIL_POWER / (self._outlier_weights * (1 - TAIL_POWER))
        return Outcomes(
            test=np.full(count, "outlier"),
            first=np.arange(count),
            second=np.full(count, NO_ELEMENT),
            mean=self._outlier_scores,
            statistic=statistic,
            p_value=np.minimum(self.draw_count * probability, 1.0),
            bonferroni_weight=np.full(count, self._compute_bonferroni_weight("outlier")),
            effective_draws=np.full(count, np.nan),
            degrees_of_freedom=np.full(count, np.nan),
        )


def _to_positive_variance_ratio(mean_standardised_square: Array) -> Array:
    return np.maximum(catalogue.to_variance_ratio(mean_standardised_square), np.finfo(np.float32).tiny)


def _symmetrise_variance_ratio(ratio: Array) -> Array:
    """Return a nearly normal transform of a skewed variance ratio: the cube root below 1, and the logarithm above."""
    return np.where(ratio < 1, 3 * (np.cbrt(ratio) - 1), np.log(ratio)) / SQRT_TWO


def _normalise_chi_squared(x: Array, degrees_of_freedom: int) -> Array:
    """Return the normal scores of chi-squared values. They are nearly linear in the cube root (Wilson-Hilferty)."""
    knots = 2 * special.gammaincinv(degrees_of_freedom / 2, special.ndtr(TABULATED_SCORES))
    return np.interp(np.cbrt(x), np.cbrt(knots), TABULATED_SCORES).astype(np.float32)
