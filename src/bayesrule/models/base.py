"""``ConjugateModel``: the public class of every model, whether it comes from a constructor or from ``from_pymc``."""

from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesrule._display import Report, format_items
from bayesrule._types import Numbers, Seed, Value
from bayesrule.distributions.base import Distribution, Immutable
from bayesrule.inputs.arrays import read_integer, read_probability
from bayesrule.models import sampling
from bayesrule.models.contrasts import build_contrast, read_weights
from bayesrule.models.named import NamedPosterior
from bayesrule.models.traces import build_trace
from bayesrule.posteriors.base import ImproperPosteriorError

if TYPE_CHECKING:
    import pymc as pm

# A model's repr has this many elements of each variable, and intervals of this probability.
MAX_DISPLAYED_ELEMENTS = 15
DISPLAYED_PROBABILITY = 0.95


class Origin:
    """The data or graph from which a model was built. This base class is for one that keeps only its statistics."""

    def to_pymc(self) -> "pm.Model":
        """Return the equivalent ``pm.Model``."""
        raise ValueError(
            "This model came from update() or from_summary(), so it holds statistics and not rows, and a pm.Model "
            "needs the rows for its observed variable. Use sample(), or build one model from all the data."
        )

    def get_observed_data(self) -> xr.Dataset | None:
        """Return the observed data of a trace."""
        return None

    def get_constant_data(self) -> xr.Dataset | None:
        """Return the values of each ``pm.Data`` of ``to_pymc()``, from which PyMC detects whether they have changed."""
        return None

    @property
    def log_prior_mass(self) -> float:
        """The log of the integral of the prior density, which is 0 unless that density is unnormalised."""
        return 0.0

    def describe_model(self) -> list[str]:
        """Return lines of text that give the model's family, prior and data size."""
        return []


class ConjugateModel(Immutable, Report):
    """A prior and data whose posterior is known without sampling. ``from_pymc`` and every constructor return one."""

    _named: NamedPosterior
    _origin: Origin = Origin()

    @classmethod
    def _from_named(cls, named: NamedPosterior, origin: Origin) -> Self:
        return cls.__new__(cls)._set_attributes(_named=named, _origin=origin)

    @property
    def var_names(self) -> tuple[str, ...]:
        """The model's variables."""
        return self._named.get_display_names(self._named.var_names)

    @property
    def posterior(self) -> Distribution:
        """The exact posterior of a model with one variable. It can be the prior of another model."""
        if len(self.var_names) > 1:
            raise AttributeError(
                f"This model has several variables, {format_items(self.var_names)}, so its posterior is not one "
                "distribution. Use marginal(name), or exact_draws() for them all."
            )
        return self.marginal(self.var_names[0])

    @property
    def integrated(self) -> tuple[str, ...]:
        """The variables that were integrated numerically. It is empty if the model is conjugate."""
        return self._named.get_display_names(self._named.integrated)

    @property
    def integration_error(self) -> float:
        """A conservative estimate of the error of any mean or sd, in posterior sds. It is 0 if conjugate."""
        for name in self._named.list_summary_names() if self.integrated or self._named.predictive else ():
            self._named.compute_marginals(name)
        return self._named.get_integration_error()

    def marginal(self, name: str) -> Distribution:
        """Return the exact posterior of a variable, or of an element as ``summary`` names it, such as ``theta[B]``."""
        return self._named.build_distribution(name)

    def contrast(self, weights: Numbers, var_name: str | None = None) -> Distribution:
        """Return the exact posterior of a weighted sum of coefficients or group means.

        Parameters
        ----------
        weights : dict or Series
            By label; an omitted element has weight 0. A key may instead be a name that ``summary`` prints,
            so that one sum can span several variables. A plain array has a weight for every element, in order.
        var_name : str, optional
            The variable that the labels belong to. It is needed only if several variables have them.

        Examples
        --------
        >>> means = br.NormalMeanModel([1, 3, 6, 8], sigma=1, groups=["A", "A", "B", "B"])
        >>> means.contrast({"B": 1, "A": -1})
        Normal(mu=5, sigma=1)
        """
        return build_contrast(self._named, read_weights(self._named, weights, var_name))

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of all the data, summed over any groups.

        The prior is normalised to a total mass of 1. A ``Potential`` counts as likelihood.
        """
        self._validate_evidence()
        return self._named.log_integral - self._origin.log_prior_mass

    def _validate_evidence(self) -> None:
        if (prior := self._named.flat_prior) is not None:
            raise ValueError(f"log_evidence is not defined under the improper prior {prior}. Use a proper prior.")

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Return exact means, standard deviations and equal-tailed intervals, with one row per element.

        Small Deterministics, and variables on which no data depend, are listed if they have a marginal.
        """
        return self._build_summary(read_probability("prob", prob), max_elements=None)

    def _build_summary(self, prob: float, max_elements: int | None) -> pd.DataFrame:
        """Return the summary of the first ``max_elements`` elements of each variable."""
        tables = []
        for name in self._named.list_summary_names():
            columns = self._named.compute_marginals(name).take(slice(max_elements)).compute_summary_columns(prob)
            tables.append(
                pd.DataFrame(columns, index=self._named.get_axes(name).format_element_names(name, max_elements))
            )
        return pd.concat(tables) if tables else pd.DataFrame(columns=["mean", "sd", "lower", "upper"], dtype=float)

    def _describe_model(self) -> list[str]:
        return self._origin.describe_model()

    def _build_view(self) -> tuple[list[str], pd.DataFrame | None]:
        try:
            table = self._build_summary(DISPLAYED_PROBABILITY, MAX_DISPLAYED_ELEMENTS)
        except ImproperPosteriorError as error:
            return [*self._describe_model(), str(error)], None
        listed_names = self._named.list_summary_names()
        omitted_count = sum(self._named.get_axes(name).size for name in listed_names) - len(table)
        unlisted_names = [
            name for name in self.var_names if name in self._named.optional_names and name not in listed_names
        ]
        notes = [f"in the draws only, with no exact marginal: {format_items(unlisted_names)}"] if unlisted_names else []
        suffix = f" (summary() has {omitted_count:,} more rows)" if omitted_count else ""
        return [
            *self._describe_model(),
            *notes,
            f"posterior, with {DISPLAYED_PROBABILITY:.0%} intervals{suffix}:",
        ], table

    def to_pymc(self) -> "pm.Model":
        """Return an ordinary ``pm.Model`` with an observed variable and coords."""
        return self._origin.to_pymc()

    def exact_draws(self, draws: int = 1000, chains: int = 4, random_seed: Seed = None) -> xr.Dataset:
        """Return independent draws of every variable from the exact joint posterior. No sampler is run."""
        shape = sampling.validate_trace_shape(self._named, draws, chains)
        return sampling.draw_exact_samples(self._named, shape, np.random.default_rng(random_seed))

    def sample(
        self,
        draws: int = 1000,
        chains: int = 4,
        tune: int | None = None,
        sampler: str = "nutpie",
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> xr.DataTree:
        """Run NUTS on prior times likelihood, and warn of divergences, high R-hat or low ESS.

        Parameters
        ----------
        draws, chains : int
            Draws kept in each chain, and the number of chains.
        tune : int, optional
            Warm-up steps. By default 1,000, or 200 for nutpie on a conjugate model.
        sampler : {"nutpie", "pymc", "numpyro", "blackjax", "exact"}
            NumPyro and BlackJAX need the extra of the same name. "exact" runs no sampler, and gives independent draws.
        random_seed : int or Generator, optional
            Makes the run repeatable.
        progressbar : bool
            Whether to show progress.

        Returns
        -------
        DataTree
            An ArviZ trace that is compatible with the model from ``to_pymc()``. Its statistic ``lp`` is that model's
            log density at each draw, with the Jacobian of PyMC's default transforms.
        """
        shape = sampling.validate_trace_shape(self._named, draws, chains)
        rng = np.random.default_rng(random_seed)
        tune = None if tune is None else read_integer("tune", tune)
        if sampler == "exact":
            variables = sampling.draw_exact_samples(self._named, shape, rng)
            # ArviZ's plots need this statistic.
            statistics = sampling.label_statistics({"diverging": np.zeros(shape, dtype=bool)}, variables)
        else:
            variables, statistics = sampling.run_nuts(self._named, sampler, shape, tune, rng, progressbar)
        return build_trace(
            {
                "posterior": variables.assign_attrs(inference_library=sampler),
                "sample_stats": statistics,
                "observed_data": self._origin.get_observed_data(),
                "constant_data": self._origin.get_constant_data(),
            }
        )


class GroupedModel(ConjugateModel):
    """A model that may be a batch of independent ones, along ``group``."""

    @property
    def group_log_evidence(self) -> Value:
        """Each group's term of ``log_evidence``."""
        self._validate_evidence()
        groups = self._named.parameters[self.var_names[0]].groups
        return groups.wrap_result(self._named.posterior.compute_log_evidence())


def get_named_posterior(model: ConjugateModel) -> NamedPosterior:
    """Return the internal view of ``model`` that the other layers use."""
    return model._named


def format_dropped_rows(row_count: int) -> str:
    """Return the suffix that reports dropped rows in a model's description."""
    return f"; {row_count:,} rows dropped" if row_count else ""
