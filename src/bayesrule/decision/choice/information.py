"""The expected value of sample information (EVSI), by nested Monte Carlo.

The outer loop simulates future data sets. The posterior after each is exact, and the inner loop draws from it to
find the best action. Inner noise biases that maximum upward, and cross-validation between two halves of the inner draws
biases it downward. The estimate is the mean of the two, and half their difference is counted in its error.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesrule._logging import logger
from bayesrule._types import Actions, Array, Numbers, Seed
from bayesrule.decision.choice.decide import rank_actions
from bayesrule.decision.choice.named_actions import NamedActions
from bayesrule.decision.choice.ranking import ActionRanking
from bayesrule.decision.losses.base import LossLike
from bayesrule.decision.results import Expectation
from bayesrule.decision.sources.sampling_error import compute_small_sample_factor
from bayesrule.decision.sources.source import SOBOL_DRAW_COUNT, read_source, select_var_names, select_variables
from bayesrule.inputs.arrays import LabelledArray, read_array
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.labels import cast_integer_labels
from bayesrule.models.named import NamedPosterior
from bayesrule.numerics.chunking import slice_chunks
from bayesrule.numerics.importance.rare_events import MAX_OVERFLOW_WEIGHT, NormalDraws
from bayesrule.recognition.entry import Model, read_model

# The target error, as a fraction of the EVPI.
TARGET_ERROR = 0.003
# The limit on the values that one simulation of a design may draw.
MAX_SIMULATED_VALUES = 2**25
# Each replicate has independent data sets, and independent normal scores for its inner draws.
REPLICATE_COUNT = 8
# The first simulation has this many data sets in all, and this many inner draws for each.
INITIAL_DATA_SETS, INITIAL_DRAWS = 2048, 64
# Each further simulation multiplies one of those counts by this.
GROWTH_FACTOR = 4
# The error is reliable if the effective number of data sets that change the choice is over this.
MIN_CHOICE_CHANGES = 20
# Enough inner draws to show roughly which data sets change the choice.
PILOT_DRAWS = 16
# Larger than the default chunk size, to amortise xarray's overhead in each call of the loss.
MAX_BATCH_VALUES = 2**19


def evsi(
    model: Model,
    loss: LossLike,
    actions: Actions,
    n: Numbers,
    random_seed: Seed = None,
    var_name: str | list[str] | None = None,
) -> Expectation:
    """Compute the expected value of sample information: the reduction in expected loss from ``n`` more observations.

    Parameters
    ----------
    model : ConjugateModel or pm.Model
        The current posterior. It may be any model but a regression.
    loss, actions, random_seed, var_name
        As for ``decide``.
    n : int, list of int, dict or Series
        New observations in each group, or new exposure for Poisson counts. A list is several designs, whatever its
        length. A dict or a labelled Series is one design, with a number for each group, matched by label.

    Returns
    -------
    Expectation
        Along ``n`` if that is a list.
    """
    posterior, rng = read_model(model), np.random.default_rng(random_seed)
    names = select_var_names(var_name, list(posterior.var_names), posterior.default_name)
    sizes = read_array("n", n).to_column().require_finite()
    named_actions = NamedActions.from_arguments(actions, loss)
    sizes = (
        sizes.require_counts() if posterior.require_updatable().has_integer_sample_size else sizes.require_nonnegative()
    )
    group_design = _read_group_design(sizes, isinstance(n, Mapping), posterior, names)
    if group_design is not None:
        designs, inverse, axes = [group_design], np.zeros(1, dtype=int), Axes()
    else:
        distinct, inverse = np.unique(sizes.values.ravel(), return_inverse=True)
        designs = [np.full(posterior.posterior.size, size) for size in distinct]
        axes = (
            Axes.from_dim("n", len(inverse), cast_integer_labels(pd.Index(sizes.values))) if sizes.axes.dims else Axes()
        )

    current = rank_actions(named_actions, read_source(posterior, var_name), SOBOL_DRAW_COUNT, rng)
    simulator = _NestedSimulator(posterior, names, isinstance(var_name, list | tuple), named_actions, current)
    simulator = simulator.locate_rare_losses(rng)
    seed = rng.integers(2**63)  # common random numbers for every design
    estimates = [simulator.estimate_value(design, np.random.default_rng(seed)) for design in designs]
    value, error = np.reshape(estimates, (-1, 2)).T
    # The true value is nondecreasing in n, and at most the EVPI.
    value = np.maximum.accumulate(value)
    error = np.where(value > current.evpi, np.hypot(error, current.evpi_mcse), error)
    value = np.minimum(value, current.evpi)
    return Expectation(
        axes.wrap_result(value[inverse]), axes.wrap_result(error[inverse]), "Expected value of sample information"
    )


def _read_group_design(sizes: LabelledArray, is_dict: bool, model: NamedPosterior, names: list[str]) -> Array | None:
    """Return the new sample size for each parameter of ``model``, or None unless ``sizes`` is one design by group."""
    if not sizes.axes.is_labelled or sizes.axes.dims == ("n",):  # the result of evsi has the dimension n
        return None
    name = next(name for name in [*names, *model.var_names] if name in model.parameters)
    variable = model.parameters[name]
    groups = variable.groups
    positions = pd.RangeIndex(sizes.axes.size)
    if not is_dict and positions.equals(sizes.axes.labels[0]):
        if groups.shape == sizes.axes.shape and set(groups.build_coords()[groups.dims[0]]) == set(positions):
            raise ValueError(
                "n could be one design, with a number for each group, or several designs. "
                "Pass n.to_dict() for the first, or list(n) for the second."
            )
        return None
    if not groups.dims:
        raise ValueError(f"n has labels, but {name} has no groups. Pass one number, or list(n) for several designs.")
    groups = replace(groups, labels=tuple(groups.build_coords().values()))  # unlabelled groups are matched by index
    design = np.zeros(model.posterior.size)
    design[variable.index.reshape(groups.size, -1)] = sizes.align_axes(groups, name).values.reshape(-1, 1)
    return design


@dataclass(frozen=True, eq=False)
class _NestedSimulator:
    """Simulates future data for ``model``. ``current`` ranks the ``actions`` without those data.

    ``loss_centres`` are the normal scores near which rare losses lie, or None if there are none. In the methods, ``n``
    is a design: the new sample size for each parameter.
    """

    model: NamedPosterior
    names: list[str]
    is_keyed_by_name: bool
    actions: NamedActions
    current: ActionRanking
    loss_centres: Array | None = None

    @property
    def dimension(self) -> int:
        return self.model.posterior.normal_count

    def locate_rare_losses(self, rng: np.random.Generator) -> _NestedSimulator:
        """Return this simulator with the current posterior's ``loss_centres``, which future posteriors also use."""
        pilot = NormalDraws.draw_standard(self.dimension, INITIAL_DATA_SETS, rng, REPLICATE_COUNT)
        proposal = pilot.adapt_proposal(lambda z: self._iterate_losses(self.model.posterior.from_normal(z[None])), rng)
        return self if proposal is pilot else replace(self, loss_centres=proposal.centres)

    def estimate_value(self, n: Array, rng: np.random.Generator) -> tuple[float, float]:
        """Return the EVSI of ``n`` and its error. The simulation grows until it meets the target or the limit."""
        if not n.any() or self.current.evpi == 0:
            return 0.0, self.current.evpi_mcse * bool(n.any())
        data_set_count, draw_count = INITIAL_DATA_SETS, INITIAL_DRAWS
        change_centres = None if self.loss_centres is None else self._locate_choice_changes(n, rng)
        while True:
            outer = NormalDraws.draw_standard(2 * self.dimension, data_set_count, rng, REPLICATE_COUNT)
            if change_centres is not None:
                outer = outer.extend_mixture(change_centres, rng)
            gains = [self._compute_gains(n, z, self._draw_inner_scores(draw_count, rng)) for z in outer.z]
            upper, lower = np.stack(gains, axis=1) * outer.weights  # each (replicate, data set)
            replicate_values = (upper + lower).mean(axis=1) / 2
            noise = replicate_values.std(ddof=1) / np.sqrt(REPLICATE_COUNT)
            bias = abs(np.mean(upper - lower)) / 2
            change_count = upper.sum() ** 2 / (np.sum(upper**2) or 1.0)
            can_grow = GROWTH_FACTOR * data_set_count * draw_count * self.dimension <= MAX_SIMULATED_VALUES
            if max(noise, bias) > TARGET_ERROR * self.current.evpi and can_grow:
                # With rare losses, the noise between replicates also comes from their inner draws.
                if noise > bias and (self.loss_centres is None or draw_count > data_set_count // REPLICATE_COUNT):
                    data_set_count *= GROWTH_FACTOR
                else:
                    draw_count *= GROWTH_FACTOR
            elif change_count <= MIN_CHOICE_CHANGES and change_centres is None:
                logger.debug("EVSI needs importance sampling: %.3g data sets changed the choice", change_count)
                change_centres = self._locate_choice_changes(n, rng)
            else:
                logger.debug("EVSI by simulation of %d data sets, with %d draws each", data_set_count, draw_count)
                error = float(np.hypot(noise * compute_small_sample_factor(REPLICATE_COUNT), bias))
                # If no data set changed the choice, the error is the effect of one that would.
                return max(float(replicate_values.mean()), 0.0), error or self.current.evpi / data_set_count

    def _locate_choice_changes(self, n: Array, rng: np.random.Generator) -> Array:
        """Return the normal scores near which the data sets that change the choice lie, if those are rare."""
        inner = self._draw_inner_scores(PILOT_DRAWS if self.loss_centres is None else INITIAL_DRAWS, rng)
        pilot = NormalDraws.draw_standard(2 * self.dimension, INITIAL_DATA_SETS, rng, REPLICATE_COUNT)
        return pilot.adapt_proposal(lambda z: [self._compute_gains(n, z, inner)[0]], rng).centres

    def _draw_inner_scores(self, draw_count: int, rng: np.random.Generator) -> NormalDraws:
        """Return normal scores for the draws from a future posterior, in two independent halves."""
        standard = NormalDraws.draw_standard(self.dimension, draw_count, rng, replicates=2)
        return standard if self.loss_centres is None else standard.extend_mixture(self.loss_centres, rng)

    def _iterate_losses(self, parameters: Array) -> Iterator[Array]:
        return self.actions.iterate_series(select_variables(self.model, self.names, self.is_keyed_by_name, parameters))

    # Importance draws lie far in the tails, where parameters and losses overflow and a half may have no valid draw.
    @np.errstate(divide="ignore", over="ignore", invalid="ignore")
    def _compute_gains(self, n: Array, outer: Array, inner: NormalDraws) -> tuple[Array, Array]:
        """Return the upper and the lower estimate, for each data set, of what choosing again after it gains.

        ``outer`` is (data set, 2 * dimension): the normal scores of the true parameters, and then those of the data.
        """
        upper, lower = np.empty((2, len(outer)))
        best = self.current.best_index
        for rows in slice_chunks(len(outer), max(inner.z.size, 2 * len(self.actions.options)), MAX_BATCH_VALUES):
            parameter_scores, data_scores = np.split(outer[rows], 2, axis=1)
            parameters = self.model.require_updatable().simulate_preposterior(
                n, parameter_scores, data_scores, inner.flat
            )
            # The axes are (action, data set, half).
            means = np.array([_average_halves(losses, inner.weights) for losses in self._iterate_losses(parameters)])
            gains = np.fmax(means[best] - means, -np.inf)
            gains[best] = 0
            upper[rows] = gains.mean(axis=-1).max(axis=0)
            # Each half selects an action, and the other half evaluates it.
            lower[rows] = np.take_along_axis(gains[..., ::-1], gains.argmax(axis=0)[None], 0)[0].mean(axis=-1)
        return upper, lower


def _average_halves(losses: Array, weights: Array) -> Array:
    """Return the mean of ``losses`` under ``weights`` (half, draw), as (data set, half).

    NaN losses are left out: the ranking under the current posterior showed that their probability is negligible.
    """
    by_half = losses.reshape(-1, *weights.shape)
    means = np.vecdot(by_half, weights) / weights.shape[1]
    if np.isfinite(means).all():
        return means
    is_included = ~np.isnan(by_half) & (np.isfinite(by_half) | (weights > MAX_OVERFLOW_WEIGHT))
    return np.vecdot(np.where(is_included, by_half, 0), weights) / np.vecdot(is_included, weights)
