"""Speed of risk functions, minimax rules, Bayes rules and admissibility."""

import numpy as np
from scipy import stats

import bayesrule as br
from bayesrule import losses, rules
from bayesrule.experiments import Binomial, Linear, NormalMean
from benchmarks.timing import print_timing_header, time_call
from reference_models.losses import compute_pinball_loss

SQUARED, ABSOLUTE = losses.Squared(), losses.Absolute()
UNIT_NORMAL = NormalMean(1)


def time_exact_risk():
    rates = np.linspace(0, 1, 1000)
    for n, target in ((100, ""), (1000, "20×"), (10_000, "")):
        time_call(
            f"`risk`, 1,000 points, `Binomial({n})`",
            lambda n=n: br.risk(lambda x: x / n, Binomial(n), SQUARED, rates),
            "loop of `expect`",
            lambda n=n: [stats.binom(n, t).expect(lambda x, t=t: (x / n - t) ** 2) for t in rates],
            target,
        )
    means = np.linspace(-5, 5, 200)
    for name, rule in (("smooth", lambda x: x / 2), ("thresholding", lambda x: x * (np.abs(x) > 2))):
        time_call(
            f"`risk`, 200 points, `NormalMean`, {name}",
            lambda rule=rule: br.risk(rule, UNIT_NORMAL, SQUARED, means),
            "loop of `expect`",
            lambda rule=rule: [stats.norm(t).expect(lambda x, t=t: (rule(x) - t) ** 2) for t in means[::10]],
            "20×",
            peer_fraction=0.1,
        )
    time_call("`cramer_rao`, a transform, 200 points", lambda: br.cramer_rao(UNIT_NORMAL, means, np.exp))


def time_simulated_risk():
    for dimension in (3, 10, 100):
        linear = Linear(np.eye(dimension), 1)
        theta = np.outer(range(10), np.ones(dimension))
        time_call(
            f"`risk`, James–Stein, 10 points, d = {dimension}",
            lambda e=linear, theta=theta: br.risk(rules.james_stein(e), e, SQUARED, theta, progressbar=False),
        )
    time_call(
        "`compare`, James–Stein, d = 100",
        lambda: br.compare(rules.james_stein(linear), rules.mle(linear), linear, SQUARED, progressbar=False),
    )


def time_minimax():
    for bound in (1, 5, 50):
        time_call(
            f"`minimax`, squared, bounds ±{bound} sigma",
            lambda b=bound: br.minimax(UNIT_NORMAL, SQUARED, (-b, b)),
            target="1 s" if bound <= 5 else "",
        )
    for bound in (2, 5, 50):
        time_call(
            f"`minimax`, absolute, bounds ±{bound} sigma", lambda b=bound: br.minimax(UNIT_NORMAL, ABSOLUTE, (-b, b))
        )
    for n in (2, 20, 200, 500, 2000):
        time_call(
            f"`minimax`, absolute, `Binomial({n})`",
            lambda n=n: br.minimax(Binomial(n), ABSOLUTE),
            target="seconds" if n <= 20 else "",
        )


def time_rules():
    binomial = Binomial(100)
    prior = br.Normal(0, 2)
    median = rules.OnSample(lambda y: np.median(y, axis=-1))
    estimates = np.random.default_rng(0).random(101)
    time_call(
        "`bayes_rule`, kinked function, `Binomial(100)`",
        lambda: br.bayes_rule(binomial, br.Beta(2, 3), compute_pinball_loss),
    )
    time_call(
        "`bayes_rule` and `bayes_risk`, kinked, `NormalMean`",
        lambda: br.bayes_risk(
            br.bayes_rule(UNIT_NORMAL, prior, compute_pinball_loss), UNIT_NORMAL, compute_pinball_loss, prior
        ),
    )
    time_call(
        "`compare`, `Binomial(100)`",
        lambda: br.compare(rules.mle(binomial), lambda x: (x + 3) / 106, binomial, SQUARED),
    )
    time_call(
        "`admissibility`, by search, `Binomial(100)`",
        lambda: br.admissibility(lambda x: estimates[x], binomial, SQUARED),
    )
    time_call(
        "`admissibility` and `rao_blackwellize`, median of 5",
        lambda: br.admissibility(median, NormalMean(1, 5), SQUARED),
    )


def main():
    print_timing_header()
    time_exact_risk()
    time_simulated_risk()
    time_minimax()
    time_rules()
