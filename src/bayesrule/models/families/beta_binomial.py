"""The beta-binomial model: counts of successes with a conjugate Beta prior."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesrule._types import Array, Labels, Numbers
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.continuous import Betas
from bayesrule.distributions.families.discrete import BetaBinomials, compute_binomial_quantile
from bayesrule.distributions.families.mixture import Mixture
from bayesrule.distributions.families.univariate import Beta, BetaBinomial
from bayesrule.inputs.arrays import read_array
from bayesrule.inputs.axes import Axes
from bayesrule.models.families.count_rows import Argument, CountRows, read_group_counts, read_pooled_rows
from bayesrule.models.families.counts import CountModel
from bayesrule.models.priors import by_group as priors
from bayesrule.posteriors.conjugate.beta import BetaPosterior, BinomialData

UNIFORM = Beta(1, 1)


class BetaBinomialModel(CountModel):
    """``theta ~ Beta(alpha, beta)`` and ``successes ~ Binomial(trials, theta)``.

    Parameters
    ----------
    successes, trials : int or array
        Counts. Without ``groups``, arrays make a batch of independent models along ``group``; labelled ones are
        matched by label.
    prior : Beta, Mixture or dict
        One prior for all groups, or one per group. A dict maps each group's label to a ``Beta`` or a ``Mixture``.
    groups : array, optional
        A label for each row. Rows with the same label are pooled, so a row may be one visitor, with ``trials=1``.
    missing : {"raise", "drop"}
        Whether a row with a missing value is an error or is left out.

    Attributes
    ----------
    dropped : int
        How many rows ``missing="drop"`` left out.

    Examples
    --------
    >>> br.BetaBinomialModel(successes=7, trials=50, prior=br.Beta(2, 2)).posterior
    Beta(alpha=9, beta=45)
    >>> br.BetaBinomialModel([1, 0, 0, 1, 1], 1, groups=["a", "a", "a", "b", "b"]).posterior
    Beta(alpha=[2, 3], beta=[3, 1])
    """

    prior: Beta | Mixture
    _var_name = "theta"
    _statistics: BinomialData

    def __init__(
        self,
        successes: Numbers,
        trials: Numbers,
        prior: Beta | Mixture | Mapping[Any, Beta | Mixture] = UNIFORM,
        groups: Labels | None = None,
        *,
        missing: str = "raise",
    ) -> None:
        distribution = priors.stack_priors(prior, (Beta,)) if isinstance(prior, Mapping) else prior
        if priors.get_family(distribution) is not Beta:
            raise TypeError(
                "The prior of a beta-binomial model must be a Beta or a Mixture of Betas, "
                f"not {priors.describe_family(distribution)}."
            )
        arguments = Argument("successes", successes), Argument("trials", trials)
        if groups is None:
            self._initialize_model(distribution, read_group_counts(*arguments, distribution, missing))
        else:
            self._initialize_model(distribution, read_pooled_rows(*arguments, groups, distribution, missing))

    def update(
        self, successes: Numbers, trials: Numbers, groups: Labels | None = None, *, missing: str = "raise"
    ) -> BetaBinomialModel:
        """Return a new model that is also conditioned on these counts.

        Pass one count for each group or, with ``groups``, any number of rows. Rows may add new groups.
        """
        return self._update_counts(
            Argument("successes", successes), Argument("trials", trials), groups, missing, pool_by_default=False
        )

    def predictive(self, trials: Numbers = 1, *, mean_response: bool = False) -> Distribution:
        """Return the ``BetaBinomial`` distribution of the successes in ``trials`` new trials.

        With ``mean_response``, return the distribution of their rate.
        """
        if mean_response:
            return self.posterior
        sizes = read_array("trials", trials).to_column().require_finite().require_counts()
        return self._build_predictive(sizes, _build_beta_binomial, compute_binomial_quantile)

    def _accumulate_statistics(self, rows: CountRows, previous: BinomialData | None) -> BinomialData:
        exceeds_trials = rows.counts.require_counts().values > rows.sizes.require_counts().values
        if exceeds_trials.any():
            rows.counts.reject_values(exceeds_trials, f"at most trials={rows.sizes.values[exceeds_trials][0]:.15g}")
        rows.validate_no_total(allow_equal_sizes=False)
        successes, trials = rows.counts.values.ravel(), rows.sizes.values.ravel()
        if previous is None and not rows.is_pooled:
            return BinomialData(successes, trials)
        return (previous or BinomialData.create_empty(rows.groups.size)).add_rows(successes, trials, rows.codes)

    def _build_posterior(self, prior: Beta) -> BetaPosterior:
        return BetaPosterior(prior.marginals, self._statistics)

    @staticmethod
    def _declare_likelihood(rate: Any, counts: Array, sizes: Array, dims: tuple[str, ...] | None) -> None:
        import pymc as pm

        pm.Binomial("y", sizes.astype(np.int64), rate, observed=counts, dims=dims)

    def _describe_model(self) -> list[str]:
        totals = f"{self._statistics.successes.sum():,.0f} successes of {self._statistics.trials.sum():,.0f} trials"
        data_line = self._format_data_line(totals)
        return ["BetaBinomialModel", f"prior: {self.prior!r}", data_line, f"exact: {self.posterior!r}"]


def _build_beta_binomial(rates: Betas, trials: Array, axes: Axes) -> BetaBinomial:
    return BetaBinomial.from_marginals(BetaBinomials(*np.broadcast_arrays(trials, rates.alpha, rates.beta)), axes)
