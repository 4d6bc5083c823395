"""Speed of conjugate fits, against statsmodels, conjugate-models, pandas and polars."""

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conjugate import distributions as peer_distributions
from conjugate import models as peer_models

import bayesrule as br
from benchmarks.timing import print_timing_header, time_call
from benchmarks.workloads import REGRESSION_PRIOR, simulate_regression


def time_array_regression(X, y):
    row_count, column_count = X.shape
    size = f"{row_count:,} × {column_count}"
    time_call(
        f"fit, arrays, {size}",
        lambda: br.LinearModel(X, y).posterior,
        "statsmodels",
        lambda: sm.OLS(y, X).fit().bse,
        "5×" if row_count == 10**6 else "",
    )
    peer_prior = peer_distributions.NormalInverseGamma(
        mu=np.zeros(column_count), delta_inverse=100 * np.eye(column_count), alpha=3, beta=2
    )
    time_call(
        f"fit and `log_evidence`, {size}",
        lambda: br.LinearModel(X, y, prior=REGRESSION_PRIOR).log_evidence,
        "conjugate-models (fit only)",
        lambda: peer_models.linear_regression(X=X, y=y, prior=peer_prior),
    )
    initial_model = br.LinearModel(X[:column_count], y[:column_count])
    time_call(f"`update`, {size}", lambda: initial_model.update(X, y).posterior)


def time_frame_regression(X, y):
    row_count = len(X)
    kinds = np.array(list("pqrs"))[np.arange(row_count) % 4]
    frame = pd.DataFrame(X[:, :5], columns=list("abcde")).assign(y=y, kind=kinds)
    predictors = frame[list("abcde")]
    time_call(
        f"fit, pandas, {row_count:,} × 5",
        lambda: br.LinearModel(predictors, frame["y"]).posterior,
        "statsmodels",
        lambda: sm.OLS(frame["y"], predictors).fit().bse,
    )
    formula = "y ~ a * kind + b + c + center(d) + e"
    for library, data in (("pandas", frame), ("polars", pl.from_pandas(frame))):
        time_call(
            f"`from_formula`, {library}, {row_count:,} rows",
            lambda data=data: br.LinearModel.from_formula(formula, data).posterior,
            "statsmodels",
            lambda: smf.ols(formula, frame).fit().bse,
        )


def time_beta_binomial(rng, group_count):
    trials = rng.integers(1, 100, group_count)
    successes = rng.binomial(trials, 0.3)
    peer_prior = peer_distributions.Beta(1, 1)
    label = f"beta-binomial, {group_count:,} groups"

    def fit_model():
        return br.BetaBinomialModel(successes, trials).posterior

    time_call(
        label, fit_model, "conjugate-models", lambda: peer_models.binomial_beta(n=trials, x=successes, prior=peer_prior)
    )
    if group_count == 10**6:
        time_call(label, fit_model, "bare NumPy", lambda: (1.0 + successes, 1.0 + trials - successes), "0.1×")


def time_grouped_means(rng, row_count, group_count):
    y = pd.Series(rng.normal(size=row_count))
    codes = rng.permutation(np.arange(row_count) % group_count)
    text = pd.Series([f"shop {code}" for code in codes])
    size = f"{row_count:,} rows in {group_count:,} groups"
    for label_type, labels in (("integers", codes), ("text", text), ("categories", text.astype("category"))):
        time_call(
            f"grouped means, {label_type}, {size}",
            lambda labels=labels: br.NormalMeanModel(y, groups=labels).posterior,
            "pandas `groupby`",
            lambda labels=labels: y.groupby(labels).agg(["mean", "std", "size"]),
        )
    frame = pl.DataFrame({"y": y.to_numpy(), "shop": text.tolist()})
    column = pl.col("y")
    time_call(
        f"grouped means, polars text, {size}",
        lambda: br.NormalMeanModel(frame["y"], groups=frame["shop"]).posterior,
        "polars `group_by`",
        lambda: frame.group_by("shop").agg(mean=column.mean(), sd=column.std(), size=pl.len()).sort("shop"),
    )


def time_model_methods(rng):
    X, y = simulate_regression(rng, 1000, 10)
    model = br.LinearModel(X, y)
    ols = sm.OLS(y, X).fit()
    time_call("`summary`, 10 coefficients", model.summary, "statsmodels", ols.summary2)
    time_call("`to_pymc`, 1,000 × 10", model.to_pymc)
    time_call("`from_summary`", lambda: br.NormalMeanModel.from_summary(3, 16, 2).posterior)
    for row_count in (10, 10_000, 100_000):
        new_rows = rng.normal(size=(row_count, 10))
        time_call(
            f"`predictive` intervals, {row_count:,} rows",
            lambda rows=new_rows: model.predictive(rows).interval(),
            "statsmodels",
            lambda rows=new_rows: ols.get_prediction(rows).conf_int(obs=True),
        )


def main():
    print_timing_header()
    rng = np.random.default_rng(0)
    for row_count, column_count in ((100, 5), (100_000, 50), (1_000_000, 50)):
        X, y = simulate_regression(rng, row_count, column_count)
        time_array_regression(X, y)
        time_frame_regression(X, y)
    for group_count in (100, 100_000, 1_000_000):
        time_beta_binomial(rng, group_count)
    for row_count, group_count in ((100, 10), (100_000, 10), (100_000, 10_000), (1_000_000, 100_000)):
        time_grouped_means(rng, row_count, group_count)
    time_model_methods(rng)
