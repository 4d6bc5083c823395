"""Ready decision rules."""

from bayesrule.frequentist.rules.base import OnSample, Rule, james_stein, linear, mle, ridge

__all__ = ["OnSample", "Rule", "james_stein", "linear", "mle", "ridge"]
