"""A row of totals is an error in every constructor, and data that only resemble one are accepted."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesrule as br

# Sorting puts the total between the other groups.
TABLE = pd.DataFrame(
    {"count": [12, 20, 32], "size": [120, 200, 320], "years": [1.25, 2.13, 3.381], "mean": [4.0, 6.0, 5.2]},
    index=["North", "West", "Total"],
)
CONSTRUCTORS = {
    "binomial groups": lambda table: br.BetaBinomialModel(
        table["count"].tolist(), table["size"].tolist(), groups=table.index.tolist()
    ),
    "binomial series": lambda table: br.BetaBinomialModel(table["count"], table["size"]),
    "binomial polars": lambda table: br.BetaBinomialModel(
        pl.Series(table["count"]), pl.Series(table["size"]), groups=pl.Series(table.index.tolist())
    ),
    "binomial update": lambda table: br.BetaBinomialModel({"North": 1}, 10).update(
        table["count"], table["size"], groups=table.index.tolist()
    ),
    "poisson dict": lambda table: br.GammaPoissonModel(table["count"].to_dict()),
    "poisson rounded exposure": lambda table: br.GammaPoissonModel(table["count"].to_dict(), table["years"].to_dict()),
    "poisson one rate": lambda table: br.GammaPoissonModel(table["count"], table["size"]),
    "poisson update": lambda table: br.GammaPoissonModel([3]).update(table["count"]),
    "normal rows": lambda table: br.NormalMeanModel(table["years"], sigma=1),
    "normal groups": lambda table: br.NormalMeanModel(table["years"].tolist(), sigma=1, groups=table.index.tolist()),
    "normal update": lambda table: br.NormalMeanModel([1], sigma=1).update(table["years"]),
    "normal summary": lambda table: br.NormalMeanModel.from_summary(table["mean"], table["size"], sigma=1),
    "dirichlet sorted": lambda table: br.DirichletMultinomialModel(table["count"].sort_index()),
}


@pytest.mark.parametrize("build_model", CONSTRUCTORS.values(), ids=CONSTRUCTORS)
def test_constructor_rejects_total_until_it_is_dropped_or_renamed(build_model):
    with pytest.raises(ValueError, match="'Total' of .* is the sum of the others"):
        build_model(TABLE)
    build_model(TABLE.drop("Total"))
    build_model(TABLE.rename({"Total": "East"}))


def test_beta_binomial_rejects_margin_of_pivot_table_with_two_levels():
    rows = pd.DataFrame({"region": list("aabb"), "arm": list("xyxy"), "count": [1, 2, 3, 4], "size": 10})
    table = rows.pivot_table(index=["region", "arm"], aggfunc="sum", margins=True)
    with pytest.raises(ValueError, match="sum of the others"):
        br.BetaBinomialModel(table["count"], table["size"])


@pytest.mark.parametrize(
    ("counts", "trials"),
    [
        ({"None": 3, "Some": 4, "All": 7}, 100),
        ({"Some": 5, "All": 5}, 100),
        ({"Shell": 1000, "BP": 2000, "Total": 3001}, [10_000, 20_000, 30_000]),
    ],
    ids=["trials are no sum", "two equal arms", "successes differ by one"],
)
def test_beta_binomial_accepts_group_that_only_resembles_total(counts, trials):
    model = br.BetaBinomialModel(counts, trials)
    np.testing.assert_array_equal(model.posterior.alpha, np.array(list(counts.values())) + 1)


def test_other_constructors_accept_category_named_all():
    br.GammaPoissonModel({"none": 3, "some": 4, "all": 7})
    br.DirichletMultinomialModel({"all": 7, "some": 4, "none": 3})
    br.NormalMeanModel.from_summary({"none": 1, "some": 2, "all": 3}, [10, 10, 20], sigma=1)


def test_update_accepts_coincidental_sum_in_existing_group():
    model = br.BetaBinomialModel({"Shell": 5, "BP": 6, "Total": 7}, 20)
    updated = model.update([1, 0, 1, 0], 1, groups=["Shell", "BP", "Total", "Total"])
    np.testing.assert_array_equal(updated.posterior.alpha, [7, 7, 9])
