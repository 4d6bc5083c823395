"""Exact conjugate posteriors for PyMC: check samplers, make Bayes decisions, compute risk."""

from bayesrule import experiments, losses, rules
from bayesrule.checking.check import check
from bayesrule.checking.result import CheckResult
from bayesrule.checking.suite.targets import Target, hard_targets, standard_targets
from bayesrule.checking.suite.validation import ValidationResult, validate_kernel, validate_sampler
from bayesrule.decision.choice.decide import Decision, decide
from bayesrule.decision.choice.information import evsi
from bayesrule.decision.estimate import bayes_estimate, expected_loss
from bayesrule.decision.groups.comparison import GroupComparison, compare_groups
from bayesrule.decision.results import Estimate, Expectation
from bayesrule.decision.sources.sampling_error import ThinTailWarning
from bayesrule.distributions.base import Distribution
from bayesrule.distributions.families.dirichlet import Dirichlet, DirichletMultinomial
from bayesrule.distributions.families.mixture import Mixture
from bayesrule.distributions.families.multivariate import MvNormal, MvStudentT
from bayesrule.distributions.families.negative_binomial import NegativeBinomial
from bayesrule.distributions.families.noise_priors import Flat, NormalInverseGamma
from bayesrule.distributions.families.univariate import (
    Beta,
    BetaBinomial,
    Discrete,
    Gamma,
    GeneralizedGamma,
    InverseGamma,
    LogGamma,
    Normal,
    SqrtInverseGamma,
    StudentT,
)
from bayesrule.frequentist.admissibility.comparison import Comparison, compare
from bayesrule.frequentist.admissibility.improvement import cramer_rao, rao_blackwellize
from bayesrule.frequentist.admissibility.verdict import Admissibility, admissibility
from bayesrule.frequentist.minimax.result import Minimax
from bayesrule.frequentist.minimax.solver import minimax
from bayesrule.frequentist.risk.bayes import bayes_risk, bayes_rule
from bayesrule.frequentist.risk.pointwise import Risk, risk
from bayesrule.inputs.draws.weights import weighted
from bayesrule.models.base import ConjugateModel
from bayesrule.models.families.beta_binomial import BetaBinomialModel
from bayesrule.models.families.dirichlet_multinomial import DirichletMultinomialModel
from bayesrule.models.families.gamma_poisson import GammaPoissonModel
from bayesrule.models.families.linear import LinearModel
from bayesrule.models.families.normal_mean import NormalMeanModel
from bayesrule.plots.checks import plot_check, plot_scoreboard
from bayesrule.plots.choices import plot_decision, plot_groups
from bayesrule.plots.expected_loss import plot_expected_loss
from bayesrule.plots.model import plot_model
from bayesrule.plots.risk import plot_minimax, plot_risk
from bayesrule.posteriors.base import ImproperPosteriorError, NotConjugateError
from bayesrule.recognition.entry import from_pymc

__all__ = [
    "Admissibility",
    "Beta",
    "BetaBinomial",
    "BetaBinomialModel",
    "CheckResult",
    "Comparison",
    "ConjugateModel",
    "Decision",
    "Dirichlet",
    "DirichletMultinomial",
    "DirichletMultinomialModel",
    "Discrete",
    "Distribution",
    "Estimate",
    "Expectation",
    "Flat",
    "Gamma",
    "GammaPoissonModel",
    "GeneralizedGamma",
    "GroupComparison",
    "ImproperPosteriorError",
    "InverseGamma",
    "LinearModel",
    "LogGamma",
    "Minimax",
    "Mixture",
    "MvNormal",
    "MvStudentT",
    "NegativeBinomial",
    "Normal",
    "NormalInverseGamma",
    "NormalMeanModel",
    "NotConjugateError",
    "Risk",
    "SqrtInverseGamma",
    "StudentT",
    "Target",
    "ThinTailWarning",
    "ValidationResult",
    "admissibility",
    "bayes_estimate",
    "bayes_risk",
    "bayes_rule",
    "check",
    "compare",
    "compare_groups",
    "cramer_rao",
    "decide",
    "evsi",
    "expected_loss",
    "experiments",
    "from_pymc",
    "hard_targets",
    "losses",
    "minimax",
    "plot_check",
    "plot_decision",
    "plot_expected_loss",
    "plot_groups",
    "plot_minimax",
    "plot_model",
    "plot_risk",
    "plot_scoreboard",
    "rao_blackwellize",
    "risk",
    "rules",
    "standard_targets",
    "validate_kernel",
    "validate_sampler",
    "weighted",
]
