"""BetaBinomialModel with rows that are pooled by groups=."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special

import bayesrule as br

rng = np.random.default_rng(0)
VISITORS = pd.DataFrame({"arm": rng.choice(["new", "old"], 300), "bought": rng.random(300) < 0.2})
TOTALS = VISITORS.groupby("arm")["bought"].agg(["sum", "size"])


@pytest.mark.parametrize("frame", [VISITORS, VISITORS.sample(frac=1, random_state=0), pl.from_pandas(VISITORS)])
def test_row_per_visitor_gives_posterior_of_totals(frame):
    model = br.BetaBinomialModel(frame["bought"], 1, groups=frame["arm"])
    assert model.posterior == br.BetaBinomialModel(TOTALS["sum"], TOTALS["size"]).posterior
    # The evidence is that of this particular sequence, with no binomial coefficient.
    expected = special.betaln(1 + TOTALS["sum"], 1 + TOTALS["size"] - TOTALS["sum"])
    np.testing.assert_allclose(model.group_log_evidence, expected, rtol=1e-13)


def test_update_accepts_new_groups_or_totals():
    model = br.BetaBinomialModel([1, 0], 1, groups=["b", "b"]).update([1, 2], [1, 5], groups=["a", "b"])
    assert (
        model.update({"b": 1, "a": 0}, 2).posterior
        == br.BetaBinomialModel({"a": 1, "b": 4}, {"a": 3, "b": 9}).posterior
    )
    with pytest.raises(ValueError, match="groups="):  # these could be two rows, or the two groups
        model.update([1, 0], 1)


def test_labelled_prior_adds_group_without_rows():
    model = br.BetaBinomialModel([1], 1, {"b": br.Beta(5, 6), "a": br.Beta(1, 1)}, groups=["a"])
    assert model.posterior.alpha.to_series().to_dict() == {"a": 2, "b": 5}


def test_invalid_rows_raise_or_are_dropped():
    with pytest.raises(ValueError, match="at most trials=1, but is 2 at row 1"):
        br.BetaBinomialModel([1, 2], 1, groups=["a", "a"])
    with pytest.raises(ValueError, match="trials is given by label"):
        br.BetaBinomialModel([1, 0], {"a": 5, "b": 7}, groups=["b", "a"])
    with pytest.warns(UserWarning, match="Dropped 2 of 3"):
        model = br.BetaBinomialModel([1, np.nan, 1], 1, groups=["a", "b", None], missing="drop")
    assert (list(model.posterior.alpha.group), model.dropped) == (["a"], 2)
