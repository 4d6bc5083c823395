"""Warm-up that Stan saved is found by its step sizes."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesrule as br

WARM_UP_LENGTH, SAMPLING_LENGTH, CHAIN_COUNT = 150, 500, 4


def read_stan_csv(chain):
    """A file as CmdStan writes it with save_warmup=1. The first step sizes are the same in every chain."""
    rng = np.random.default_rng(chain)
    step_sizes = np.r_[1, 14.3855, rng.lognormal(size=WARM_UP_LENGTH - 2), np.full(SAMPLING_LENGTH, 0.8 + chain / 50)]
    mu = rng.normal(size=len(step_sizes)) + 20 * (np.arange(len(step_sizes)) < WARM_UP_LENGTH)
    lines = [
        f"{-(value**2) / 2:.6g},{step_size:.6g},0,{value:.6g}" for step_size, value in zip(step_sizes, mu, strict=True)
    ]
    lines.insert(WARM_UP_LENGTH, "# Adaptation terminated")
    text = "\n".join(["# save_warmup = 1", "lp__,stepsize__,divergent__,mu", *lines])
    return pd.read_csv(io.StringIO(text), comment="#")


FILES = [read_stan_csv(chain) for chain in range(CHAIN_COUNT)]
NUMBERED = pd.concat(FILES, keys=range(CHAIN_COUNT), names=["chain", "draw"])
EXPECTED_MEAN = np.mean([frame["mu"][WARM_UP_LENGTH:] for frame in FILES])
CONTAINERS = {
    "joined": pd.concat(FILES),
    "joined and renumbered": pd.concat(FILES, ignore_index=True),
    "numbered, shuffled": NUMBERED.reset_index().sample(frac=1, random_state=0),
    "polars": pl.from_pandas(pd.concat(FILES)),
    "dict of columns": pd.concat(FILES).to_dict("list"),
    "tidy": NUMBERED.reset_index().melt(["chain", "draw"]),
    "tidy, no draw numbers": pd.concat(FILES).melt(),
    "dataset": NUMBERED.to_xarray(),
}


def estimate_mean(draws):
    return br.bayes_estimate(draws, br.losses.Squared(), "mu").action


@pytest.mark.parametrize("draws", CONTAINERS.values(), ids=CONTAINERS)
def test_bayes_estimate_and_check_exclude_saved_warm_up(draws):
    assert estimate_mean(draws) == pytest.approx(EXPECTED_MEAN)
    assert br.check(draws, br.NormalMeanModel([0], sigma=1)).verdict == "pass"


def test_bayes_estimate_excludes_warm_up_of_one_file_with_its_weights():
    expected = pytest.approx(FILES[0]["mu"][WARM_UP_LENGTH:].mean())
    assert estimate_mean(FILES[0]) == expected
    assert estimate_mean(br.weighted(FILES[0], np.zeros(len(FILES[0])))) == expected


@pytest.mark.parametrize("length", [3, SAMPLING_LENGTH])
def test_bayes_estimate_keeps_every_draw_of_files_without_warm_up(length):
    joined = pd.concat([frame[-length:] for frame in FILES], ignore_index=True)
    assert estimate_mean(joined) == pytest.approx(joined["mu"].mean())


@pytest.mark.parametrize("mark", ["stepsize__", "warmup"])
def test_bayes_estimate_rejects_warm_up_in_dict_of_arrays_until_it_is_sliced(mark):
    dataset = NUMBERED.assign(warmup=NUMBERED.index.get_level_values("draw") < WARM_UP_LENGTH).to_xarray()
    arrays = {name: dataset[name].values for name in ("mu", mark)}
    with pytest.raises(ValueError, match=rf"include warm-up.*array\[:, {WARM_UP_LENGTH}:\]"):
        estimate_mean(arrays)
    sliced = {name: array[:, WARM_UP_LENGTH:] for name, array in arrays.items()}
    assert estimate_mean(sliced) == pytest.approx(EXPECTED_MEAN)


def test_bayes_estimate_rejects_jittered_step_size_until_it_is_dropped():
    jittered = FILES[0].assign(stepsize__=np.random.default_rng(0).uniform(0.7, 0.9, len(FILES[0])))
    with pytest.raises(ValueError, match="does not show where warm-up ends.*drop 'stepsize__'"):
        estimate_mean(jittered)
    sampling = jittered[WARM_UP_LENGTH:].drop(columns="stepsize__")
    assert estimate_mean(sampling) == pytest.approx(sampling["mu"].mean())
