"""The layers that ``plot_model`` draws for a variable: its prior, its exact posterior and draws."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesrule._types import Array
from bayesrule.distributions.marginals import Marginals
from bayesrule.plots.style import format_number

# The lower endpoint of a 95% interval, the median, and the upper endpoint.
INTERVAL_LEVELS = np.array([0.025, 0.5, 0.975])


@dataclass(frozen=True, eq=False)
class Layers:
    """The selected elements of one variable. ``draws`` are (draw, element), and their ``weights`` have a mean of 1."""

    name: str
    dims: tuple[str, ...]
    labels: list[str]
    posterior: Marginals
    prior: Marginals | None
    draws: Array | None
    weights: Array | None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def element_names(self) -> list[str]:
        return [f"{self.name}[{label}]" if self.dims else self.name for label in self.labels]

    @property
    def may_be_negative(self) -> bool:
        return self.posterior.support()[0] < 0

    @property
    def is_coefficient(self) -> bool:
        return "coef" in self.dims

    @cached_property
    def intervals(self) -> Array:
        """The posterior quantiles at INTERVAL_LEVELS, as (level, element)."""
        return self.posterior.ppf(INTERVAL_LEVELS[:, None])

    @cached_property
    def prior_intervals(self) -> Array | None:
        return None if self.prior is None else self.prior.ppf(INTERVAL_LEVELS[:, None])

    def describe_omitted_priors(self, is_omitted: Array) -> str:
        """Return a note on the priors that are not drawn. It distinguishes a prior-data conflict from a wide prior."""
        if self.prior_intervals is None or not is_omitted.any():
            return ""
        lower, median, upper = self.prior_intervals
        has_conflict = is_omitted & ((upper < self.intervals[0]) | (self.intervals[-1] < lower))
        if has_conflict.any():
            element = has_conflict.argmax()
            location = format_number(median[element], upper[element] - lower[element])
            return f"The prior of {self.element_names[element]} is far from its posterior, near {location}"
        return "The prior is too wide to show" if is_omitted.all() else "Some priors are too wide to show"

    def compute_draw_quantiles(self, levels: Array) -> Array | None:
        """Return the weighted quantiles (level, element) of the draws, or None if there are no draws."""
        if self.draws is None:
            return None
        return np.quantile(self.draws, levels, axis=0, weights=self.weights, method="inverted_cdf")
