"""The conjugate gamma prior on a rate, with Poisson counts or with exponential or gamma waiting times."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from bayesrule._types import Array
from bayesrule.distributions.families.approximate_draws import approximate_unit_gamma_draws, build_unit_gammas
from bayesrule.distributions.families.gammas import Gammas
from bayesrule.distributions.families.negative_binomial import compute_poisson_quantile
from bayesrule.distributions.families.special import compute_half_deviance, compute_log_gamma_peak
from bayesrule.distributions.quantiles import Level
from bayesrule.posteriors.base import SUM_ROUNDING_ERROR, ImproperPosteriorError
from bayesrule.posteriors.conjugate.rates import RatePosterior, SkewedDensity, compute_draws
from bayesrule.posteriors.densities import GroupDensity, Tensor


@dataclass(frozen=True, eq=False)
class EventData:
    """For each group, a likelihood that is proportional to ``rate**events * exp(-rate * exposure)``.

    Its constant is stored as the log likelihood at ``reference_rate``, where the large terms have already cancelled.
    """

    events: Array
    exposure: Array
    reference_log_likelihood: Array

    @classmethod
    def create_empty(cls, group_count: int) -> Self:
        """Return groups with no events and no exposure."""
        return cls(np.zeros(group_count), np.zeros(group_count), np.zeros(group_count))

    @property
    def reference_rate(self) -> Array:
        """A positive rate near the maximum of the likelihood."""
        return (self.events + 1) / np.where(self.exposure > 0, self.exposure, 1.0)

    def compute_log_likelihood(self, rate: Array) -> Array:
        """Return the log likelihood of each group at its ``rate``."""
        reference = self.reference_rate
        difference = rate - reference
        is_near = np.abs(difference) < reference / 2
        log_ratio = np.where(is_near, np.log1p(is_near * difference / reference), np.log(rate / reference))
        return self.reference_log_likelihood + self.events * log_ratio - self.exposure * difference

    def take(self, groups: Array) -> EventData:
        """Reorder or repeat groups. Index -1 gives a group with no data."""
        fields = (self.events, self.exposure, self.reference_log_likelihood)
        return EventData(*(np.append(field, 0.0)[groups] for field in fields))

    def add_counts(self, counts: Array, exposure: Array, group: Array) -> EventData:
        """Return the data with further Poisson ``counts``. ``group`` has the group index of each row."""
        positive_counts = np.maximum(counts, 1)
        # The log probability of a count at a mean equal to itself is the slowest step, and counts repeat.
        codes, distinct_counts = pd.factorize(positive_counts)
        saturated_logpmf = (compute_log_gamma_peak(distinct_counts) - np.log(distinct_counts)).take(codes)

        def logpmf(rate: Array) -> Array:
            mean = rate * exposure
            return np.where(counts > 0, saturated_logpmf - compute_half_deviance(positive_counts, mean), -mean)

        return self._add_rows(counts, exposure, group, logpmf)

    def add_waiting_times(self, times: Array, shape: Array, multiplier: Array, group: Array) -> EventData:
        """Return the data with further ``times`` from ``Gamma(shape, multiplier * rate[group])``."""

        def logpdf(rate: Array) -> Array:
            with np.errstate(divide="ignore", invalid="ignore"):  # at a time of 0, which must be exponential
                gamma_logpdf = (
                    compute_log_gamma_peak(shape)
                    - compute_half_deviance(shape, rate * multiplier * times)
                    - np.log(times)
                )
            return np.where(times > 0, gamma_logpdf, np.log(rate * multiplier))

        return self._add_rows(shape, multiplier * times, group, logpdf)

    def _add_rows(self, events: Array, exposure: Array, group: Array, logp: Callable[[Array], Array]) -> EventData:
        """Return the data with further rows. ``logp(rate)`` is the log likelihood of each row at its rate."""

        def sum_groups(values: Array) -> Array:
            return np.bincount(group, values, len(self.events))

        pooled = replace(self, events=self.events + sum_groups(events), exposure=self.exposure + sum_groups(exposure))
        rate = pooled.reference_rate
        log_likelihood = self.compute_log_likelihood(rate) + sum_groups(logp(rate[group]))
        return replace(pooled, reference_log_likelihood=log_likelihood)


@dataclass(frozen=True, eq=False)
class GammaDensity(GroupDensity):
    """Prior times likelihood, over the logarithms of the rates."""

    prior_shape: Array
    prior_rate: Array
    events: Array
    exposure: Array
    log_constant: Array

    def compute_group_terms(self, x: Tensor, xp: Any = np) -> Tensor:
        rate = xp.exp(x)
        log_prior = self.prior_shape * x - self.prior_rate * rate
        log_likelihood = self.events * x - self.exposure * rate
        return log_prior + log_likelihood + self.log_constant


@dataclass(frozen=True, eq=False)
class GammaPosterior(RatePosterior):
    """The posterior of one event rate per group. A flat prior has shape 1 and rate 0.

    ``get_names`` returns the names of the rates, and is called only for an error message. ``waiting_shape`` is the
    shape of a new waiting time in each group, NaN where it is unknown. It is None if new data are counts.
    """

    prior_shape: Array
    prior_rate: Array
    data: EventData
    get_names: Callable[[], list[str]]
    waiting_shape: Array | None = None

    @cached_property
    def rates(self) -> Gammas:
        exposure = self.prior_rate + self.data.exposure
        if not exposure.all():
            raise ImproperPosteriorError(
                f"The posterior is improper: {self.get_names()[int(exposure.argmin())]} has a flat prior and no "
                "exposure. Use a Gamma prior, or add data."
            )
        return Gammas.from_shape_and_rate(self.prior_shape + self.data.events, exposure)

    @property
    def size(self) -> int:
        return len(self.data.events)

    def compute_log_evidence(self) -> Array:
        """Use likelihood times prior over posterior, which is the same at every rate and most accurate at the mean."""
        mean = self.rates.mean()
        log_prior = compute_log_gamma_peak(self.prior_shape) - compute_half_deviance(
            self.prior_shape, self.prior_rate * mean
        )
        return self.data.compute_log_likelihood(mean) + log_prior - compute_log_gamma_peak(self.rates.alpha)

    def estimate_rounding_error(self) -> float:
        log_magnitudes = np.abs(np.log(self.rates.mean())) + np.log1p(self.rates.alpha)
        return SUM_ROUNDING_ERROR * float(self.rates.alpha @ (1 + log_magnitudes))

    @cached_property
    def density(self) -> GammaDensity:
        data = self.data
        proper_shape = self.prior_shape * (self.prior_rate > 0)
        prior_constant = special.xlogy(proper_shape, self.prior_rate) - special.gammaln(self.prior_shape)
        log_kernel = data.events * np.log(data.reference_rate) - data.exposure * data.reference_rate
        log_constant = prior_constant + data.reference_log_likelihood - log_kernel
        return GammaDensity(self.size, self.prior_shape, self.prior_rate, data.events, data.exposure, log_constant)

    def compute_gradient(self, x: Array) -> Array:
        return self.rates.alpha - self.rates.beta * np.exp(x)

    def from_unconstrained(self, x: Array) -> Array:
        return np.exp(x)

    def map_normal_to_unconstrained(self, z: Array) -> Array:
        return self.rates.apply_power_transform(1.0, 1.0, log=True).from_normal(z)

    @cached_property
    def standardised_density(self) -> SkewedDensity:
        """The transform is the limit of that of ``BetaPosterior`` as the second shape grows."""
        alpha = np.maximum(self.rates.alpha, 1)
        sd = alpha**-0.5
        return SkewedDensity(
            self.size,
            self.density,
            centre=np.log(alpha / self.rates.beta),
            scale=sd,
            skew=sd / 3,
            left_slope=alpha / self.rates.alpha,
            right_slope=np.ones(sd.shape),
        )

    def remove_data(self) -> Self:
        return replace(self, data=EventData.create_empty(self.size))

    @property
    def has_integer_sample_size(self) -> bool:
        return self.waiting_shape is not None

    def add_simulated_data(self, n: Array, parameters: Array, data_scores: Array) -> Self:
        if self.waiting_shape is None:
            events, exposure = compute_poisson_quantile(Level.from_normal_score(data_scores), n, parameters), n
        elif np.isnan(self.waiting_shape[n > 0]).any():
            raise ValueError("evsi needs the observations of each rate to be all counts, or all times of one shape.")
        else:
            events = np.where(n > 0, n * self.waiting_shape, 0.0)
            exposure = (n > 0) * build_unit_gammas(np.where(n > 0, events, 1.0)).from_normal(data_scores) / parameters
        groups = np.tile(np.arange(self.size), len(parameters))
        total_events, total_exposure = np.broadcast_arrays(self.data.events + events, self.data.exposure + exposure)
        data = EventData(total_events.ravel(), total_exposure.ravel(), np.zeros(len(groups)))
        return replace(self, prior_shape=self.prior_shape[groups], prior_rate=self.prior_rate[groups], data=data)

    def draw_per_data_set(self, draw_scores: Array) -> Array:
        unit_rate_draws = compute_draws(self.rates.alpha, draw_scores, approximate_unit_gamma_draws)
        return unit_rate_draws / self.rates.beta.reshape(-1, 1, draw_scores.shape[-1])
