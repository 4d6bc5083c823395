"""check reads draws in the forms in which samplers and users save them."""

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesrule as br

MODEL = br.BetaBinomialModel({"a": 1, "b": 20, "c": 38}, 40)
DRAWS = MODEL.exact_draws(random_seed=0)
VALUES = DRAWS["theta"].values
FLAT = VALUES.reshape(-1, 3)
CHAIN = np.repeat(np.arange(4), 1000)


def build_frame(*columns, **extra_columns):
    return pd.DataFrame(FLAT, columns=columns).assign(**extra_columns)


@pytest.mark.parametrize(
    "draws",
    [
        {"theta": VALUES},
        {"theta": VALUES.tolist()},
        DRAWS.transpose("draw", "group", "chain"),
        DRAWS.sel(group=["c", "a", "b"]),
        DRAWS.sel(group=["c", "a", "b"]).rename(group="arm"),
        az.from_dict({"posterior": {"theta": VALUES}}),
        az.extract(az.from_dict({"posterior": {"theta": VALUES}}), keep_dataset=True),
        DRAWS.isel(chain=0),
        build_frame("theta[1]", "theta[2]", "theta[3]", lp__=0.0, note="text").iloc[:, ::-1],
        build_frame("theta[0]", "theta[1]", "theta[2]", chain=CHAIN),
        build_frame("theta.1", "theta.2", "theta.3", chain__=CHAIN + 1, draw__=np.arange(4000)).sample(
            frac=1, random_state=0
        ),
        build_frame("theta[a]", "theta[b]", "theta[c]").iloc[:, [2, 0, 1]],
        pl.from_pandas(build_frame("theta[1]", "theta[2]", "theta[3]", chain=CHAIN)),
        build_frame("theta[1]", "theta[2]", "theta[3]").round(4),
    ],
    ids=range(14),
)
def test_check_aligns_elements_of_every_form(draws):
    result = br.check(draws, MODEL)
    assert result.verdict == "pass"
    assert list(result.table.index) == ["theta[a]", "theta[b]", "theta[c]"]


def test_integer_subscripts_are_labels_only_if_model_has_them():
    permuted_model = br.BetaBinomialModel({3: 1, 1: 20, 2: 38}, 40)
    assert br.check(build_frame("theta[3]", "theta[1]", "theta[2]"), permuted_model)
    assert br.check(build_frame("theta[0]", "theta[1]", "theta[2]"), permuted_model)
    assert br.check(az.from_dict({"posterior": {"theta": VALUES}}), br.BetaBinomialModel({2: 1, 0: 20, 1: 38}, 40))


def test_check_applies_rename():
    assert br.check({"p": VALUES, "theta": VALUES / 2}, MODEL, rename={"p": "theta"})


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ({"p": VALUES}, "no 'theta'.*Found: 'p'.*rename"),
        ({"theta": VALUES[..., :2]}, "shape"),
        ({"theta": FLAT}, "add the chain axis"),
        (DRAWS.assign_coords(group=["a", "b", "z"]), "'c'.*'z'"),
        (build_frame("theta[1]", "theta[2]", "theta[4]"), "disagree"),
    ],
    ids=range(5),
)
def test_check_raises_on_missing_or_misshapen_draws(draws, message):
    with pytest.raises(ValueError, match=message):
        br.check(draws, MODEL)


def test_check_logs_layout_of_frame(caplog):
    wide = build_frame("theta[a]", "theta[b]", "theta[c]")
    with caplog.at_level("DEBUG", logger="bayesrule"):
        br.check(wide.melt(), MODEL)
    assert "tidy frame: 'variable' names the variable" in caplog.text
