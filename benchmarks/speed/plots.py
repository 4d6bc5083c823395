"""Speed of each plot, up to its PNG."""

import io

import matplotlib.pyplot as plt
import numpy as np

import bayesrule as br
from bayesrule import losses, rules
from bayesrule.experiments import Binomial, NormalMean
from benchmarks.timing import print_timing_header, time_call
from benchmarks.workloads import compute_arm_loss
from reference_models.losses import compute_pinball_loss


def time_plot(description, plot, *arguments):
    def render_png():
        plot(*arguments).figure.savefig(io.BytesIO(), format="png")
        plt.close("all")

    time_call(f"`{plot.__name__}`, {description}", render_png)


def main():
    print_timing_header()
    for group_count in (1, 1000):
        model = br.BetaBinomialModel(np.arange(group_count) % 50, 50)
        draws = {"theta": model.posterior.rvs((4, 1000))}
        time_plot(f"{group_count:,} groups", br.plot_model, model, draws)
        time_plot(f"{group_count:,} groups", br.plot_check, br.check(draws, model))
        time_plot(f"{group_count:,} groups", br.plot_expected_loss, model, compute_pinball_loss)
    for group_count in (3, 30, 300):
        model = br.BetaBinomialModel(np.arange(group_count) % 50, 50)
        time_plot(f"{group_count} groups", br.plot_groups, br.compare_groups(model, 0))
        time_plot(f"{group_count} actions", br.plot_decision, br.decide(model, compute_arm_loss, range(group_count)))
    time_plot("100 trials", br.plot_risk, rules.mle(Binomial(100)), Binomial(100), losses.Squared())
    time_plot("bounds ±4 sigma", br.plot_minimax, br.minimax(NormalMean(1), losses.Squared(), (-4, 4)))
