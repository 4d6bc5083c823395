"""Vectorise a user's decision rule over many data sets, plain or traced."""

import contextlib
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bayesrule._logging import logger
from bayesrule._types import Array
from bayesrule.frequentist.experiments.base import Experiment
from bayesrule.frequentist.rules.base import OnSample, Rule, look_up_actions
from bayesrule.numerics.tracing.callbacks import (
    EXAMPLE_COUNT,
    VectorisedFunction,
    to_real_array,
    validate_callable,
    vectorise_elementwise,
)
from bayesrule.numerics.tracing.independence import find_dependent_subset
from bayesrule.numerics.tracing.row_independence import is_equal_to_rounding, vectorise_rowwise

# The subject of error messages.
RULE_NAME = "The rule"


@dataclass(frozen=True, eq=False)
class VectorisedRule:
    """A rule as a function of many data sets, which are on the leading axes of its argument."""

    function: VectorisedFunction
    # Whether a data set is a raw sample, and not a sufficient statistic.
    uses_raw_sample: bool
    # The number of axes of one data set.
    data_rank: int
    # The shape of one action, or None to accept any.
    action_shape: tuple[int, ...] | None
    # Whether each new value of the statistic needs a numerical minimisation.
    is_costly: bool = False

    def __call__(self, data: Array) -> Array:
        actions, batch_shape = self.function(data), data.shape[: data.ndim - self.data_rank]
        if self.action_shape is None or actions.shape == batch_shape + self.action_shape:
            return actions
        if actions.size != np.prod(batch_shape + self.action_shape) or 1 not in actions.shape + self.action_shape:
            raise ValueError(
                f"{RULE_NAME} must return shape {self.action_shape}, not {actions.shape[len(batch_shape) :]}."
            )
        return actions.reshape(batch_shape + self.action_shape)

    def compute_checked_actions(self, data: Array) -> Array:
        """Return the actions for ``data``. Raise ValueError if any is NaN."""
        with np.errstate(all="ignore"):  # a user's function, on data far in the tails
            actions = self(data)
        if np.isnan(actions).any():
            raise ValueError(f"{RULE_NAME} returned NaN for the data {data[np.argwhere(np.isnan(actions))[0][0]]}.")
        return actions


@np.errstate(divide="ignore", over="ignore", invalid="ignore")  # the rule may be undefined on some example data
def read_rule(rule: Any, experiment: Experiment, theta: Array, action_shape: tuple[int, ...] | None) -> VectorisedRule:
    """Return ``rule`` vectorised over the data sets of ``experiment``.

    The rule is tested on data simulated at the one value ``theta``. An ``action_shape`` of None accepts any shape.
    """
    validate_callable(RULE_NAME, rule)
    if isinstance(rule, OnSample):
        statistics = simulate_example_statistics(
            experiment, np.array(0.5) if experiment.is_discrete else theta, experiment.n
        )
        noise = np.random.default_rng(0).standard_normal((len(statistics), experiment.n))
        function = vectorise_rowwise(rule.fn, RULE_NAME, experiment.simulate_sample(statistics, noise))
        return VectorisedRule(function, uses_raw_sample=True, data_rank=1, action_shape=action_shape)
    rank = len(experiment.axes.dims)
    if isinstance(rule, Rule):
        if rule.experiment is not None and not rule.experiment.is_rule_compatible(experiment):
            raise ValueError(f"{RULE_NAME} was built for {rule.experiment!r}, not for {experiment!r}.")
        function = rule.fast or rule.apply
    elif experiment.is_discrete:
        function = partial(_evaluate_counts, rule)
    else:
        statistics = simulate_example_statistics(experiment, theta, experiment.axes.size)
        function = (
            vectorise_rowwise(rule, RULE_NAME, statistics)
            if rank
            else _vectorise_scalar_rule(rule, statistics, action_shape)
        )
    is_costly = isinstance(rule, Rule) and rule.fast is not None
    vectorised = VectorisedRule(
        function, uses_raw_sample=False, data_rank=rank, action_shape=action_shape, is_costly=is_costly
    )
    if not experiment.is_discrete:
        return vectorised
    table = vectorised.compute_checked_actions(np.arange(experiment.n + 1.0))
    return VectorisedRule(partial(look_up_actions, table), uses_raw_sample=False, data_rank=rank, action_shape=None)


def simulate_example_statistics(experiment: Experiment, theta: Array, row_length: int) -> Array:
    """Return statistics simulated at ``theta``, on which to test a function.

    Their number differs from ``row_length``, so that the two axes of a matrix of data sets can be distinguished.
    """
    count = EXAMPLE_COUNT + (row_length == EXAMPLE_COUNT)
    return experiment.simulate_statistic(theta, np.random.default_rng(1).standard_normal((count, experiment.axes.size)))


def _vectorise_scalar_rule(rule: Any, statistics: Array, action_shape: tuple[int, ...] | None) -> VectorisedFunction:
    """Vectorise a rule of a scalar statistic. Each component of an action, such as an interval, is traced alone."""
    if not action_shape:
        return vectorise_elementwise(rule, RULE_NAME, (statistics[:, None],))
    if (shape := np.shape(rule(statistics[0]))) != action_shape:
        raise ValueError(f"{RULE_NAME} must return shape {action_shape}, not {shape}.")
    has_components_last = False
    with contextlib.suppress(Exception):  # the rule may accept only one number
        has_components_last = np.shape(rule(statistics)) == statistics.shape + action_shape

    def evaluate_component(index: tuple[int, ...], x: Array) -> Any:
        action = rule(x)
        if has_components_last:
            return np.asanyarray(action)[..., *index]
        for position in index:
            action = action[position]
        return action

    components = [
        vectorise_elementwise(partial(evaluate_component, index), RULE_NAME, (statistics[:, None],))
        for index in np.ndindex(action_shape)
    ]
    return lambda x: np.stack([component(x) for component in components], axis=-1).reshape(x.shape + action_shape)


def _evaluate_counts(rule: Any, counts: Array) -> Array:
    """Return the action for each of the float ``counts``. The rule gets integers, so that it can index a table."""
    integers = counts.astype(int)
    singletons = np.linspace(0, len(counts) - 1, EXAMPLE_COUNT).astype(int)[:, None]
    with contextlib.suppress(Exception):  # the rule may accept only one number; a bug raises again below
        actions = np.asarray(rule(integers.copy()))
        # The subsets are passed as floats, which also detects the overflow of a power of an integer array.
        dependent = find_dependent_subset(
            lambda indices: np.asarray(rule(counts[indices])), actions, singletons, is_equal_to_rounding
        )
        if actions.shape == counts.shape and dependent is None:
            return to_real_array(RULE_NAME, actions)
    logger.debug("The rule is called once for each count, since it is not elementwise on an array of integers")
    return to_real_array(RULE_NAME, np.array([rule(count) for count in integers.tolist()]))
