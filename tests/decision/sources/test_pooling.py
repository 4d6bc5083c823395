"""Decisions never pool chains, or groups of rows, that disagree significantly."""

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import bayesrule as br
from reference_models.chains import simulate_autoregressive

SQUARED = br.losses.Squared()
RATES = br.BetaBinomialModel({"a": 12, "b": 50, "c": 80}, 100).exact_draws(random_seed=0)


def estimate_mean(draws, var_name="theta"):
    return br.bayes_estimate(draws, SQUARED, var_name).action


def name_chains(values):
    return xr.DataArray(values, dims=["chain", "draw", "group"][: values.ndim], name="theta")


@pytest.mark.parametrize("successes", [[12, 50, 80], [48, 50, 53]], ids=["far apart", "within one sd"])
def test_bayes_estimate_rejects_extracted_array_and_both_remedies_work(successes):
    trace = br.BetaBinomialModel(successes, 100).exact_draws(random_seed=0)
    draws = az.extract(trace, var_names="theta").values
    with pytest.raises(ValueError, match=r"\(3, 4000\).*chains disagree.*np.moveaxis.*np.concatenate"):
        estimate_mean(draws)
    np.testing.assert_allclose(estimate_mean(np.moveaxis(draws, -1, 0)[None]), draws.mean(axis=1))
    assert estimate_mean(np.concatenate(draws)[None]) == pytest.approx(draws.mean())


def test_bayes_estimate_rejects_extracted_matrix_and_both_remedies_work():
    draws = np.random.default_rng(0).normal(size=(2, 3, 500))
    with pytest.raises(ValueError, match=r"2 chains of only 3 draws.*np.moveaxis.*xr.DataArray"):
        estimate_mean(draws)
    np.testing.assert_allclose(estimate_mean(np.moveaxis(draws, -1, 0)[None]), draws.mean(axis=-1))
    np.testing.assert_allclose(estimate_mean(name_chains(draws)), draws.mean(axis=(0, 1)))


STUCK = RATES.copy(deep=True)
STUCK["theta"][2, :, 1] += 0.2
STUCK_CONTAINERS = {
    "trace": xr.DataTree.from_dict({"posterior": STUCK}),
    "dict": {"theta": STUCK["theta"].values},
    "long frame": STUCK.to_dataframe(),
    "polars": pl.from_pandas(STUCK.to_dataframe().reset_index()),
    "unequal lengths": az.extract(STUCK.copy(), num_samples=1500, random_seed=0),
    "weighted": br.weighted(STUCK, np.random.default_rng(0).normal(0, 0.5, (4, 1000))),
}


@pytest.mark.parametrize("draws", STUCK_CONTAINERS.values(), ids=STUCK_CONTAINERS)
def test_every_decision_rejects_chains_that_disagree(draws):
    for call in (
        lambda: br.bayes_estimate(draws, SQUARED),
        lambda: br.expected_loss(draws, SQUARED, 0.5),
        lambda: br.decide(draws, lambda theta, arm: -theta[:, arm], [0, 1]),
        lambda: br.compare_groups(draws),
        lambda: br.plot_expected_loss(draws, SQUARED),
    ):
        with pytest.raises(ValueError, match=r"chains disagree: theta\[(b|1)\]"):
            call()


def test_bayes_estimate_accepts_draws_without_the_stuck_chain_or_element():
    converged = STUCK.drop_sel(chain=2)
    expected = converged["theta"].mean(["chain", "draw"])
    np.testing.assert_allclose(estimate_mean(converged), expected)
    log_weights = np.where(np.arange(4)[:, None] == 2, -np.inf, np.zeros(1000))
    np.testing.assert_allclose(estimate_mean(br.weighted(STUCK, log_weights)), expected, rtol=1e-5)  # a search
    assert estimate_mean(STUCK, "theta[a]") == pytest.approx(float(STUCK["theta"][..., 0].mean()))
    pooled = np.concatenate(STUCK["theta"].values)[None]
    np.testing.assert_allclose(estimate_mean(pooled), STUCK["theta"].mean(["chain", "draw"]))


DISAGREEING_CHAINS = {
    "spread": lambda rng: rng.normal(size=(4, 1000)) * np.c_[[5, 1, 1, 1]],
    "heavy tails": lambda rng: rng.standard_cauchy((3, 1000)) + np.c_[[0, 5, 10]],
    "slow and far apart": lambda rng: simulate_autoregressive(rng, 0.99, (2, 1000)) + np.c_[[0, 10]],
    "one walker of 32": lambda rng: rng.normal(size=(32, 500)) + 5 * (np.arange(32) == 7)[:, None],
    "constant": lambda rng: np.c_[[0.0, 1.0]].repeat(500, axis=1),
    "short": lambda rng: rng.normal(size=(3, 20)) + np.c_[[0, 10, 20]],
    "far from zero": lambda rng: 1e9 + rng.normal(size=(2, 1000)) + np.c_[[0, 3]],
}


@pytest.mark.parametrize("simulate", DISAGREEING_CHAINS.values(), ids=DISAGREEING_CHAINS)
def test_bayes_estimate_rejects_each_kind_of_disagreement(simulate):
    with pytest.raises(ValueError, match="The chains disagree"):
        estimate_mean(name_chains(simulate(np.random.default_rng(0))))


STATIONARY_CHAINS = {
    "slow": lambda rng: simulate_autoregressive(rng, 0.99, (4, 1000, 20)),
    "rare indicator": lambda rng: simulate_autoregressive(rng, 0.98, (4, 1000, 20)) > 2,
    "heavy tails": lambda rng: np.exp(3 * simulate_autoregressive(rng, 0.9, (4, 1000, 20))),
    "very short": lambda rng: rng.normal(size=(2, 3, 20)),
    "constant": lambda rng: np.full((4, 100), 0.1),
    "many that hardly move": lambda rng: name_chains(simulate_autoregressive(rng, 0.99, (500, 5))),
}


@pytest.mark.filterwarnings("ignore::bayesrule.ThinTailWarning")
@pytest.mark.parametrize("simulate", STATIONARY_CHAINS.values(), ids=STATIONARY_CHAINS)
def test_bayes_estimate_accepts_stationary_chains(simulate):
    rng = np.random.default_rng(0)
    for _ in range(10):
        draws = simulate(rng)
        np.testing.assert_allclose(estimate_mean(draws), np.mean(np.asarray(draws), axis=(0, 1)), atol=1e-12)


def build_blocks(doses, counts):
    means = 10 * (1 + np.repeat(np.arange(len(doses)), counts))
    return pd.DataFrame({"dose": np.repeat(doses, counts), "theta": np.random.default_rng(0).normal(means)})


BLOCKS = {
    "floats": build_blocks([0.1, 0.5, 2.5], [500, 500, 500]),
    "unequal integers": build_blocks([1, 2, 5], [400, 500, 700]),
    "booleans": build_blocks([False, True], [500, 800]),
    "one small block": build_blocks([0.1, 0.5, 2.5], [3, 500, 700]),
    "many blocks": build_blocks(np.arange(150) / 10, 20 + np.arange(150) % 7),
    "text with gaps": build_blocks(np.array(["low", None], dtype=object), [500, 800]),
}


@pytest.mark.parametrize("frame", BLOCKS.values(), ids=BLOCKS)
def test_bayes_estimate_rejects_column_of_blocks_and_remedies_work(frame):
    with pytest.raises(ValueError, match=r"'dose'.*splits the draws.*frame.groupby\('dose'\).*drop it"):
        estimate_mean(frame)
    for _, rows in list(frame.groupby("dose"))[:3]:
        assert estimate_mean(rows) == pytest.approx(rows["theta"].mean())
    assert estimate_mean(frame.drop(columns="dose")) == pytest.approx(frame["theta"].mean())


UNEQUAL = build_blocks([0.1, 0.5, 2.5], [400, 500, 700])
BLOCK_CONTAINERS = {
    "polars": pl.from_pandas(UNEQUAL),
    "dict": {name: column.to_numpy() for name, column in UNEQUAL.items()},
    "dict of lists": UNEQUAL.to_dict("list"),
    "dict of series": dict(UNEQUAL.sample(frac=1, random_state=0).items()),
    "dict of polars series": pl.from_pandas(UNEQUAL).to_dict(),
    "dict of chains": {name: column.to_numpy().reshape(-1, 4).T for name, column in UNEQUAL.items()},
    "dict with shuffled text": UNEQUAL.astype({"dose": str}).sample(frac=1, random_state=0).to_dict("list"),
    "dimension": xr.DataArray(UNEQUAL["theta"].to_numpy(), {"dose": np.repeat([1, 2, 5], [400, 500, 700])}, ["dose"]),
    "shuffled": UNEQUAL.sample(frac=1, random_state=0),
    "balanced, shuffled and renumbered": BLOCKS["floats"].sample(frac=1, random_state=0, ignore_index=True),
    "cycling": BLOCKS["floats"].iloc[np.arange(1500).reshape(3, -1).T.ravel()[:-1]].reset_index(drop=True),
    "numbered draws": UNEQUAL.reset_index(names="draw"),
    "within chains": UNEQUAL.assign(chain=UNEQUAL.index % 4),
    "dataset": UNEQUAL.rename_axis("draw").to_xarray(),
    "coordinate": UNEQUAL.rename_axis("draw").to_xarray().set_coords("dose")["theta"],
    "weighted": br.weighted(UNEQUAL, np.random.default_rng(0).normal(0, 0.5, len(UNEQUAL))),
}


@pytest.mark.parametrize("draws", BLOCK_CONTAINERS.values(), ids=BLOCK_CONTAINERS)
def test_bayes_estimate_rejects_blocks_in_every_container(draws):
    with pytest.raises(ValueError, match="'dose'.*splits the draws"):
        estimate_mean(draws)


def test_bayes_estimate_rejects_joined_frames_that_disagree_until_index_is_reset():
    joined = pd.concat([rows[["theta"]].reset_index(drop=True) for _, rows in UNEQUAL.groupby("dose")])
    for draws in (joined, joined["theta"], UNEQUAL["theta"].set_axis((10 * UNEQUAL["dose"]).astype(int).to_numpy())):
        with pytest.raises(ValueError, match=r"index splits the draws into 3 groups.*reset_index\(drop=True\)"):
            estimate_mean(draws)
    assert estimate_mean(joined.reset_index(drop=True)) == pytest.approx(UNEQUAL["theta"].mean())


def test_bayes_estimate_accepts_columns_that_are_parameters_or_notes():
    rng = np.random.default_rng(0)
    indicator = simulate_autoregressive(rng, 0.95, (1, 4000))[0] > 0.5
    repeats = rng.geometric(0.05, 4000)
    metropolis = rng.normal(size=4000).repeat(repeats)[:4000]
    frame = pd.DataFrame({"indicator": indicator, "metropolis": metropolis, "seed": np.repeat([0.5, 1.5], 2000)})
    frame["theta"] = rng.normal(3 * indicator + metropolis / 3)
    assert estimate_mean(frame) == pytest.approx(frame["theta"].mean())


def test_decide_accepts_column_of_blocks_that_is_requested_as_variable():
    decision = br.decide(UNEQUAL, lambda draws, sign: sign * draws["theta"], [1, -1], ["dose", "theta"])
    assert decision.table["expected_loss"][1] == pytest.approx(UNEQUAL["theta"].mean())
