"""Choose among named actions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesrule._display import Report
from bayesrule._logging import logger
from bayesrule._types import Actions, Seed
from bayesrule.decision.choice.exact import rank_by_integration, vectorise_losses
from bayesrule.decision.choice.named_actions import NamedActions
from bayesrule.decision.choice.ranking import ActionRanking, rank_by_sampling, rank_by_summation
from bayesrule.decision.losses.base import LossLike
from bayesrule.decision.losses.objectives import describe_exact_method
from bayesrule.decision.sources.source import PosteriorSource, Source, read_source

# More than for an estimate, since the loss is evaluated only a few times.
DECISION_DRAW_COUNT = 65_536


@dataclass(frozen=True, repr=False, eq=False)
class Decision(Report):
    """A choice among named actions.

    Attributes
    ----------
    action : object
        The action with the minimum expected loss, or its name if the actions came as a dict.
    table : DataFrame
        For each action: ``expected_loss``, its ``mcse``, and ``prob_best``, the probability that it is the best.
        ``regret`` is its expected loss less that of the chosen action, and ``regret_mcse`` is the error of that.
    too_close : bool
        Whether the draws cannot separate the best action from the next or, with no draws, whether they tie.
    evpi, evpi_mcse : float
        The expected value of perfect information, and its Monte Carlo standard error.
    """

    action: Any
    table: pd.DataFrame
    too_close: bool
    evpi: float
    evpi_mcse: float

    def _build_view(self) -> tuple[list[str], pd.DataFrame]:
        caveat = ", but it cannot be separated from the next" if self.too_close else ""
        return [f"Best action: {self.action}{caveat}", f"EVPI: {self.evpi:.6g} (mcse {self.evpi_mcse:.2g})"], self.table


def decide(
    source: Source, loss: LossLike, actions: Actions, var_name: str | list[str] | None = None, random_seed: Seed = None
) -> Decision:
    """Choose the action with the minimum posterior expected loss from a list.

    Under an exact distribution that is scalar or discrete, the result is a sum or an integral, and every ``mcse`` is 0.
    Other exact distributions are simulated, with importance sampling wherever a rare loss is found.

    Parameters
    ----------
    source, var_name, random_seed
        As for ``bayes_estimate``.
    loss : callable
        ``loss(theta, action)`` gets a DataArray with the draws on its first axis (a Dataset if ``var_name`` is
        a list) and one of the actions. It returns one number per draw, or one number for a constant cost.
        If theta is one number, a loss that works on plain arrays or numbers may be given those.
    actions : list or dict
        Any objects. A dict maps names to actions.

    Returns
    -------
    Decision

    Examples
    --------
    >>> arms = br.BetaBinomialModel({"old": 12, "new": 15}, 100)
    >>> br.decide(arms, lambda theta, arm: -theta.sel(group=arm), ["old", "new"], random_seed=1).action
    'new'
    """
    named_actions = NamedActions.from_arguments(actions, loss)
    ranking = rank_actions(
        named_actions, read_source(source, var_name), DECISION_DRAW_COUNT, np.random.default_rng(random_seed)
    )
    labels = [name if np.ndim(name) == 0 else str(name) for name in named_actions.names]
    table = pd.DataFrame(
        {
            "expected_loss": ranking.expected_loss,
            "mcse": ranking.mcse,
            "prob_best": ranking.prob_best,
            "regret": ranking.expected_loss - ranking.expected_loss.min(),
            "regret_mcse": ranking.regret_mcse,
        },
        index=pd.Index(labels, name="action", tupleize_cols=False),
    )
    return Decision(named_actions.names[ranking.best_index], table, ranking.too_close, ranking.evpi, ranking.evpi_mcse)


def rank_actions(
    actions: NamedActions, source: PosteriorSource, draw_count: int, rng: np.random.Generator
) -> ActionRanking:
    """Rank ``actions`` exactly if ``source`` is scalar or discrete, and otherwise from about ``draw_count`` draws."""
    if (
        source.marginals is not None
        and not source.axes.dims
        and (functions := vectorise_losses(actions, source.marginals))
    ):
        logger.debug(
            "Decision by %s: theta is a scalar with an exact distribution", describe_exact_method(source.marginals)
        )
        return rank_by_integration(actions, functions, source.marginals)
    if (support := source.enumerate_support()) is not None and not actions.is_random(support):
        logger.debug("Decision by summation: the distribution is discrete, with %d points", support.draw_count)
        return rank_by_summation(actions, support)
    sample = source.draw_sample(rng, draw_count)
    logger.debug(
        "Decision by %s: an exact method needs a scalar or discrete distribution, and a deterministic loss",
        sample.describe_method(),
    )
    return rank_by_sampling(actions, sample, rng, source.error_factor)
