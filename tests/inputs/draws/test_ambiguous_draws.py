"""Ambiguous draws are read as their container labels them, or raise an error with a remedy that works."""

import io
from pathlib import Path

import arviz as az
import emcee
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesrule as br
from bayesrule.inputs.draws import Draws
from reference_models.chains import simulate_autoregressive
from tests.support import BINOMIAL_MODEL, NORMAL_MODEL

# Some cases have very few draws, on purpose.
pytestmark = pytest.mark.filterwarnings("ignore::bayesrule.ThinTailWarning")

SQUARED = br.losses.Squared()
MODEL = br.BetaBinomialModel({"b": 1, "c": 20, "a": 38}, 40)
DRAWS = MODEL.exact_draws(500, random_seed=0)
VALUES = DRAWS["theta"].values
MEANS = VALUES.mean(axis=(0, 1))
LONG = DRAWS.to_dataframe().reset_index()
ONE_ELEMENT = LONG[LONG["group"] == "c"].drop(columns="group").reset_index(drop=True)
UNKNOWN_NOISE = br.NormalMeanModel([1, 2, 3, 6, 4, 2, 5])


def estimate_mean(draws, var_name=None):
    return br.bayes_estimate(draws, SQUARED, var_name).action


def read_values(draws, name="theta"):
    return Draws.from_container(draws).read_variables({name: None})[0][name].flatten_elements()


def assert_estimate_raises(draws, message, var_name=None, error=ValueError):
    with pytest.raises(error, match=message):
        estimate_mean(draws, var_name)


# Elements are never pooled.


@pytest.mark.parametrize(
    "draws",
    [
        DRAWS.to_dataframe(),
        DRAWS["theta"].to_series(),
        LONG,
        pl.from_pandas(LONG),
        DRAWS["theta"].stack(sample=["chain", "draw"]).to_pandas(),
        DRAWS["theta"].stack(sample=["chain", "draw"]).T.to_pandas(),
        pd.DataFrame(VALUES.reshape(-1, 3), columns=["b", "c", "a"]).rename_axis(columns="group"),
    ],
    ids=range(7),
)
def test_long_frame_gives_one_action_per_element_in_listed_order(draws):
    action = estimate_mean(draws)
    assert list(action["group"].values) == ["b", "c", "a"]
    np.testing.assert_allclose(action, MEANS)


def test_broadcast_scalar_counts_once():
    joint = DRAWS.assign(tau=DRAWS["theta"].sum("group"))
    expected = br.bayes_estimate(joint["tau"], SQUARED)
    frame = joint.to_dataframe()
    for draws in (frame, frame["tau"], frame.reset_index()[["chain", "draw", "tau"]]):
        estimate = br.bayes_estimate(draws, SQUARED, "tau")
        assert (estimate.action, estimate.mcse) == (expected.action, expected.mcse)


def test_redundant_labels_add_no_dimension():
    frame = LONG.assign(region=LONG["group"].map({"a": "x", "b": "x", "c": "y"}), id=LONG.index % 3)
    np.testing.assert_allclose(estimate_mean(frame, "theta").sel(group=["b", "c", "a"]), MEANS)


@pytest.mark.parametrize("label", [LONG["group"], LONG.index % 3 + 10], ids=["text", "integers"])
def test_long_frame_raises_if_rows_or_draw_numbers_are_missing(label):
    frame = LONG.assign(group=label)
    assert_estimate_raises(frame.iloc[::4], "Keep or drop entire draws", "theta")
    assert_estimate_raises(frame[frame["theta"] < 0.97], "Keep or drop entire draws|in the index", "theta")
    assert_estimate_raises(frame.drop(columns="draw"), "'group', but nothing numbers the draws", "theta")
    assert_estimate_raises(
        frame.sort_values("group", kind="stable", ignore_index=True)[["group", "theta"]], "nothing numbers", "theta"
    )
    np.testing.assert_allclose(estimate_mean(frame[frame["draw"] % 4 == 0]), VALUES[:, ::4].mean(axis=(0, 1)))
    assert estimate_mean(frame[frame["group"] == label[1]], "theta") == pytest.approx(MEANS[1])


def test_concatenated_runs_are_not_pooled():
    other = ONE_ELEMENT.assign(theta=ONE_ELEMENT["theta"] + 1)
    assert_estimate_raises(pd.concat([ONE_ELEMENT, other]), "chain 0, draw 0 occurs 2 times.*its own number")
    assert_estimate_raises(ONE_ELEMENT.drop(columns="chain"), "draw 0 occurs 4 times")
    assert_estimate_raises(LONG.drop(columns="group"), "set_index")
    assert read_values(pd.concat([ONE_ELEMENT, other.assign(chain=ONE_ELEMENT["chain"] + 4)])).shape == (8, 500, 1)
    for frame in (
        pd.concat([ONE_ELEMENT, other], keys=[5, 6]),
        pd.concat([ONE_ELEMENT.assign(run="x"), other.assign(run="y")]),
    ):
        np.testing.assert_allclose(estimate_mean(frame), MEANS[1] + np.arange(2))


# Chains or elements.


@pytest.mark.parametrize("sims", [3, 600])
def test_data_array_raises_without_draw_dimension(sims):
    draws = xr.DataArray(VALUES.reshape(-1, 3)[:sims].T, dims=("store", "sim"))
    for container in (draws, draws.to_dataset(name="theta"), {"theta": draws}):
        assert_estimate_raises(container, "'store', 'sim', and none is called 'draw'.*rename")
    assert_estimate_raises(draws.to_series(), "nothing numbers the draws")
    np.testing.assert_allclose(estimate_mean(draws.rename({"sim": "draw"})), draws.mean("sim"))


def test_selected_element_needs_no_var_name():
    assert estimate_mean(DRAWS.sel(group="c").to_dataframe()) == pytest.approx(MEANS[1])


def test_arviz_frame_keeps_chains():
    np.testing.assert_array_equal(read_values(az.dataset_to_dataframe(DRAWS).sample(frac=1, random_state=0)), VALUES)


def test_container_without_draws_raises():
    assert_estimate_raises(LONG.groupby("group")["theta"].mean(), "nothing numbers the draws")
    assert_estimate_raises(DRAWS["theta"].mean(["chain", "draw"]), "none is called 'draw'")
    assert_estimate_raises(DRAWS.assign(size=("group", [1, 2, 3])), "size holds no draws", "size")


def test_scalar_draw_coordinate_keeps_elements():
    np.testing.assert_allclose(estimate_mean(DRAWS.isel(draw=-1)), VALUES[:, -1].mean(axis=0))


@pytest.mark.parametrize("shape", [(500, 600), (50, 50), (50, 3)], ids=str)
def test_dict_raises_if_arrays_share_only_first_axis(shape):
    rng = np.random.default_rng(0)
    draws = {"theta": rng.normal(size=shape), "tau": rng.normal(size=shape[0])}
    assert_estimate_raises(draws, r"The variables disagree.*draws\[None\]", "theta")
    assert_estimate_raises({name: array.tolist() for name, array in draws.items()}, "The variables disagree", "theta")
    with_chain_axis = {name: array[None] for name, array in draws.items()}
    np.testing.assert_allclose(estimate_mean(with_chain_axis, "theta"), draws["theta"].mean(axis=0))


@pytest.mark.filterwarnings("ignore:.*chain")
@pytest.mark.parametrize("shape", [(500, 600), (500, 500), (600, 500), (40, 3)], ids=str)
def test_ambiguous_first_axis_raises_and_remedies_work(shape):
    draws = np.random.default_rng(0).normal(size=shape)
    assert_estimate_raises(draws, r"draws\[None\].*xr.DataArray")
    np.testing.assert_allclose(estimate_mean(draws[None]), draws.mean(axis=0))
    assert estimate_mean(xr.DataArray(draws, dims=["chain", "draw"])) == pytest.approx(draws.mean())


@pytest.mark.filterwarnings("ignore:.*chain")
def test_arviz_from_dict_raises_on_more_chains_than_draws():
    flat = VALUES.reshape(-1, 3)
    assert_estimate_raises(az.from_dict({"posterior": {"theta": flat}}), "more chains than draws")
    np.testing.assert_allclose(estimate_mean(az.from_dict({"posterior": {"theta": flat[None]}})), MEANS)


def test_model_shape_resolves_ambiguous_axes():
    assert br.check({"theta": BINOMIAL_MODEL.posterior.rvs((128, 128), random_seed=0)}, BINOMIAL_MODEL)
    wide = br.BetaBinomialModel(np.ones(50), 4)
    with pytest.raises(ValueError, match="add the chain axis"):
        br.check({"theta": wide.exact_draws(50, 1, random_seed=0)["theta"].values[0]}, wide)


# Integer labels or positions.

PERMUTED = br.BetaBinomialModel({3: 1, 1: 20, 2: 38}, 40)


def test_check_raises_if_subscripts_may_be_labels_or_positions():
    stan = pd.DataFrame(VALUES.reshape(-1, 3), columns=["theta[1]", "theta[2]", "theta[3]"])
    with pytest.raises(ValueError, match="may be positions, or the model's labels"):
        br.check(stan, PERMUTED)
    assert br.check({"theta": VALUES}, PERMUTED)
    assert br.check(stan.set_axis(["theta[3]", "theta[1]", "theta[2]"], axis=1), PERMUTED)


def test_integers_are_labels_in_dimension_named_by_model():
    draws = DRAWS.assign_coords(group=[3, 1, 2]).sortby("group")
    with pytest.raises(ValueError, match="call the dimension 'group'"):
        br.check(draws.rename(group="i"), PERMUTED)
    assert br.check(draws, PERMUTED)
    with pytest.raises(ValueError, match="labels.*disagree"):
        br.check(draws, br.BetaBinomialModel({2: 1, 3: 20, 4: 38}, 40))


def test_arviz_positions_follow_permuted_elements():
    trace = az.from_dict({"posterior": {"theta": VALUES}}).posterior.to_dataset()
    permuted = trace.isel(theta_dim_0=[2, 0, 1])
    assert br.check(permuted, MODEL)
    assert br.check(permuted.to_dataframe().reset_index(), MODEL)
    np.testing.assert_allclose(estimate_mean(permuted), MEANS)
    assert estimate_mean(trace.sel(theta_dim_0=[2, 0])).sel(theta_dim_0=2) == pytest.approx(MEANS[2])
    assert br.check(permuted.assign_coords(theta_dim_0=["a", "b", "c"]), MODEL)


@given(st.permutations(range(12)), st.sampled_from(["beta[{},{}]", "beta[{}, {}]", "beta.{}.{}"]), st.integers(0, 1))
def test_matrix_columns_are_read_in_any_order(order, pattern, base):
    values = np.random.default_rng(0).normal(size=(12, 12))
    frame = pd.DataFrame(values, columns=[pattern.format(i + base, j + base) for i, j in np.ndindex(3, 4)])
    np.testing.assert_allclose(estimate_mean(frame.iloc[:, order]), values.mean(axis=0).reshape(3, 4))


def test_data_array_keeps_name_of_model_variable():
    draws = UNKNOWN_NOISE.exact_draws(random_seed=0)
    with pytest.raises(ValueError, match="no variable 'mu'. Found: 'sigma'"):
        br.plot_model(UNKNOWN_NOISE, draws["sigma"])
    assert br.check(DRAWS["theta"].rename("p"), MODEL, rename={"p": "theta"})


# The order of the draws.


@pytest.mark.parametrize(
    "parameter", [VALUES[..., 0].ravel(), VALUES[..., 0].ravel().argsort()], ids=["real", "integer"]
)
def test_stan_reserved_columns_order_draws(parameter):
    stan = pd.DataFrame(
        {"chain__": ONE_ELEMENT["chain"] + 1, "iter__": ONE_ELEMENT["draw"] + 1, "draw__": ONE_ELEMENT.index + 1}
    )
    stan = stan.assign(theta=ONE_ELEMENT["theta"], draw=parameter, chain=parameter).sample(frac=1, random_state=0)
    np.testing.assert_array_equal(read_values(stan), VALUES[..., [1]])
    for name in ("draw", "chain"):
        np.testing.assert_array_equal(read_values(stan, name).ravel(), parameter)


def test_check_reads_stan_csv():
    rows = [f"-7.1,{int(i < 2)},{a},{b},{c}" for i, (a, b, c) in enumerate(VALUES.reshape(-1, 3))]
    text = "\n".join(["# model = rates", "lp__,divergent__,theta.1,theta.2,theta.3", "# Adaptation terminated", *rows])
    result = br.check(pd.read_csv(io.StringIO(text), comment="#"), MODEL)
    assert (result.verdict, result.divergences) == ("pass", 2)


def test_divergence_counts_once_in_long_frame():
    assert br.check(LONG.assign(diverging=LONG["draw"] == 7), MODEL).divergences == 4


def test_runs_concatenated_along_dimension_keep_order():
    first, second = DRAWS, MODEL.exact_draws(500, random_seed=1)
    for axis, dim in enumerate(["chain", "draw"]):
        expected = np.concatenate([first["theta"], second["theta"]], axis)
        np.testing.assert_array_equal(read_values(xr.concat([first, second], dim)), expected)


def test_resampled_draws_keep_multiplicity():
    weights = VALUES[..., 1] / VALUES[..., 1].sum()
    resampled = az.extract(
        DRAWS.copy(), num_samples=3000, weights=weights, resampling_method="multinomial", random_seed=0
    )
    for container in (resampled, resampled.to_series()):
        np.testing.assert_allclose(estimate_mean(container).sel(group=["b", "c", "a"]), resampled.mean("sample"))


def test_check_pairs_variables_by_label():
    draws = UNKNOWN_NOISE.exact_draws(random_seed=0)
    mu, sigma = draws["mu"], draws["sigma"]
    for unpaired in (
        {"mu": mu[:, :500], "sigma": sigma[:, 500:]},
        {"mu": mu[:2], "sigma": sigma[2:]},
        {"mu": mu[:, ::-1], "sigma": sigma.values[:, ::-1]},
    ):
        with pytest.raises(ValueError, match="not joint draws"):
            br.check(unpaired, UNKNOWN_NOISE)
    assert br.check({"mu": mu[:, ::-1], "sigma": sigma}, UNKNOWN_NOISE)


def test_marked_warm_up_is_excluded():
    with_warm_up = xr.concat([DRAWS.isel(draw=slice(200)) * 0, DRAWS], "draw").assign_coords(draw=range(700))
    flag = (with_warm_up["draw"] < 200).broadcast_like(with_warm_up["chain"]).transpose("chain", "draw")
    statistics = xr.Dataset({"tune": flag, "diverging": flag})
    trace = xr.DataTree.from_dict({"posterior": with_warm_up, "sample_stats": statistics})
    for draws in (
        trace,
        xr.DataTree.from_dict({"posterior": DRAWS, "warmup_posterior": DRAWS * 0}),
        with_warm_up.assign(warmup=flag),
        with_warm_up.assign(warmup=flag).to_dataframe(),
        with_warm_up.assign_attrs(num_draws_warmup=200, num_draws_sampling=500),
        DRAWS.assign_attrs(num_draws_warmup=200, num_draws_sampling=500),
        pd.concat([LONG.assign(theta=0.0, warmup=1), LONG.assign(warmup=0)]),
    ):
        np.testing.assert_array_equal(read_values(draws), VALUES)
    assert br.check(trace, MODEL).divergences == 0


# A random subset, whose chains have unequal lengths.


def extract_subset(z, rng, count=3000):
    trace = az.from_dict({"posterior": {"mu": 2.4 + 0.8**0.5 * z}})
    return az.extract(trace, num_samples=count, random_seed=rng)


def test_subset_has_calibrated_mcse_and_false_alarm_rate():
    rng, runs = np.random.default_rng(0), 60
    errors, alarms = [], 0
    for _ in range(runs):
        draws = extract_subset(simulate_autoregressive(rng, 0.9, (4, 1000)), rng)
        estimate = br.bayes_estimate(draws, SQUARED)
        assert estimate.action == pytest.approx(float(draws.mean()), rel=1e-12)
        errors.append(estimate.mcse)
        alarms += br.check(draws, NORMAL_MODEL, false_alarm=0.05).verdict == "fail"
    assert alarms <= stats.binom(runs, 0.05).ppf(0.999)
    # The variance of the full run's mean, plus that of choosing 3,000 of its 4,000 draws.
    truth = np.sqrt(0.8 * (19 / 4000 + 1 / 3000 - 1 / 4000))
    assert np.mean(errors) == pytest.approx(truth, rel=0.06)  # each is within about 12%, so 4 standard errors


def test_subset_with_shared_drift_has_calibrated_false_alarm_rate():
    rng, runs = np.random.default_rng(0), 30

    def simulate_chains():
        return 0.6 * simulate_autoregressive(rng, 0.9, (1, 2000)) + 0.8 * simulate_autoregressive(rng, 0.5, (16, 2000))

    alarms = sum(
        br.check(extract_subset(simulate_chains(), rng, 20_000), NORMAL_MODEL, false_alarm=0.05).verdict == "fail"
        for _ in range(runs)
    )
    assert alarms <= stats.binom(runs, 0.05).ppf(0.999)


def test_check_fails_on_subset_with_shifted_mean():
    rng = np.random.default_rng(0)
    assert (
        br.check(extract_subset(0.6 + simulate_autoregressive(rng, 0.9, (4, 1000)), rng), NORMAL_MODEL).verdict
        == "fail"
    )  # 9 standard errors


def test_check_detects_stuck_or_coupled_unequal_chains():
    rng = np.random.default_rng(0)
    stuck = rng.normal(size=(40, 1000))
    stuck[3] = 0.1
    assert "is stuck" in repr(br.check(extract_subset(stuck, rng, 30_000), NORMAL_MODEL))
    coupled = 0.9 * rng.normal(size=1000) + 0.19**0.5 * rng.normal(size=(4, 1000))
    assert br.check(extract_subset(coupled, rng), NORMAL_MODEL).copied


# Objects that need conversion.


def build_stub(module, name):
    return type(name, (), {"__module__": module})()


@pytest.mark.parametrize(
    ("container", "converter"),
    [
        (build_stub("cmdstanpy.stanfit.mcmc", "CmdStanMCMC"), r"az.from_cmdstanpy"),
        (emcee.EnsembleSampler(4, 1, lambda x: 0.0), "az.from_emcee"),
        ("trace.nc", "az.from_netcdf"),
        (Path("output.csv"), "pd.read_csv"),
        ([Path("output_1.csv"), Path("output_2.csv")], "pd.read_csv"),
        ([ONE_ELEMENT, ONE_ELEMENT], "pd.concat"),
        ([DRAWS, DRAWS], "xr.concat"),
        ([{"mu": 1.0}, {"mu": 2.0}], "pd.DataFrame"),
        (build_stub("elsewhere", "Fit"), "not Fit"),
    ],
    ids=range(9),
)
def test_unconverted_object_error_names_converter(container, converter):
    assert_estimate_raises(container, converter, error=TypeError)
    for call in (lambda: br.check(container, UNKNOWN_NOISE), lambda: br.plot_model(UNKNOWN_NOISE, container)):
        with pytest.raises(TypeError, match=converter):
            call()


def test_remedy_for_list_of_chains_works():
    frames = [pd.DataFrame({"theta": chain}) for chain in VALUES[..., 0]]
    joined = pd.concat(frames, keys=range(len(frames)), names=["chain"])
    np.testing.assert_array_equal(read_values(joined), VALUES[..., :1])
    np.testing.assert_array_equal(read_values(xr.concat([DRAWS.isel(chain=i) for i in range(4)], "chain")), VALUES)


def test_remedy_for_numpyro_works():
    import jax
    import numpyro

    def sample_model():
        numpyro.sample("theta", numpyro.distributions.Beta(3, 9))

    mcmc = numpyro.infer.MCMC(numpyro.infer.NUTS(sample_model), num_warmup=20, num_samples=50, progress_bar=False)
    mcmc.run(jax.random.key(0))
    assert_estimate_raises(mcmc, r"az.from_numpyro\(mcmc\)", error=TypeError)
    assert estimate_mean(az.from_numpyro(mcmc)) == pytest.approx(float(mcmc.get_samples()["theta"].mean()), rel=1e-5)


def test_emcee_trace_has_one_chain_per_walker():
    sampler = emcee.EnsembleSampler(8, 2, lambda x: -0.5 * x @ x)
    sampler.random_state = np.random.RandomState(0).get_state()
    sampler.run_mcmc(np.random.default_rng(0).normal(size=(8, 2)), 30)
    assert_estimate_raises(sampler.get_chain(), "az.from_emcee")
    trace = az.from_emcee(sampler, var_names=["theta"], slices=[slice(0, 2)])
    for container in (trace, trace.posterior.to_dataset().to_dataframe(), az.extract(trace)):
        np.testing.assert_array_equal(read_values(container), sampler.get_chain().swapaxes(0, 1))


@pytest.mark.parametrize("groups", [2, 3, 40])
def test_integer_labels_without_draw_numbers_raise_in_any_order(groups):
    rng = np.random.default_rng(0)
    group = rng.permutation(np.repeat(np.arange(groups), 200))
    frame = pd.DataFrame({"group": group, "theta": rng.normal(10 * group)})
    with pytest.raises(ValueError, match="nothing numbers the draws"):
        br.bayes_estimate(frame, br.losses.Squared(), var_name="theta")
