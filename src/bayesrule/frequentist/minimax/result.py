"""The result of ``minimax``."""

from dataclasses import dataclass

import pandas as pd

from bayesrule._display import Report, build_scalar_table
from bayesrule.decision.losses.base import LossLike
from bayesrule.distributions.families.univariate import Discrete
from bayesrule.distributions.scipy.conversion import PriorLike
from bayesrule.frequentist.experiments.base import Experiment
from bayesrule.frequentist.rules.base import Rule


@dataclass(frozen=True, repr=False, eq=False)
class Minimax(Report):
    """A minimax rule with a certificate: the minimax risk lies between ``lower`` and ``upper``.

    Attributes
    ----------
    rule : Rule
        The rule.
    prior : Discrete, Beta or Flat
        A least favourable prior.
    lower, upper : float
        The prior's Bayes risk, and the rule's maximum risk.
    converged : bool
        Whether the two agree to a relative 1e-6 under squared error, or 1e-4 under another loss.
    experiment, loss, bounds
        The problem that was solved.
    """

    rule: Rule
    prior: PriorLike
    lower: float
    upper: float
    converged: bool
    experiment: Experiment
    loss: LossLike
    bounds: tuple[float, float]

    @property
    def table(self) -> pd.DataFrame:
        """One row: the ``rule``'s name, ``lower``, ``upper`` and ``converged``."""
        return build_scalar_table(rule=self.rule.name, lower=self.lower, upper=self.upper, converged=self.converged)

    def _build_view(self) -> tuple[list[str], pd.DataFrame | None]:
        note = "" if self.converged else " (the bracket did not close)"
        lines = [f"Minimax risk: between {self.lower:.8g} and {self.upper:.8g}{note}", f"rule: {self.rule.name}"]
        if not isinstance(self.prior, Discrete):
            return [*lines, f"least favourable prior: {self.prior!r}"], None
        table = pd.DataFrame({"atom": self.prior.atoms.values, "weight": self.prior.weights.values})
        return [*lines, "least favourable prior:"], table
