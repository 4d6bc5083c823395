"""Reading draws is invariant to their container and to the order of its rows, columns and dimensions."""

import io

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesrule as br
from bayesrule.inputs.axes import Axes
from bayesrule.inputs.draws import Draws
from reference_models.chains import simulate_autoregressive
from tests.support import get_plotted_medians

LABELS = {
    "text": ["north", "east", "west", "south"],
    "integers": [30, 7, 2019, 12],
    "permuted positions": [1, 0, 3, 2],
    "dates": list(pd.to_datetime(["2024-03-01", "2024-01-01", "2024-02-01", "2024-05-01"])),
    "fractions": [0.5, 0.25, 2.0, 1.5],
}


def shuffle_container(container, rng):
    if isinstance(container, pd.DataFrame):
        return container.sample(frac=1, random_state=rng).sample(frac=1, axis=1, random_state=rng)
    if isinstance(container, pd.Series):
        return container.sample(frac=1, random_state=rng)
    permuted = container.isel({dim: rng.permutation(length) for dim, length in container.sizes.items()})
    return permuted.transpose(*rng.permutation(list(container.dims)))


def round_trip_csv(frame, **options):
    return pd.read_csv(io.StringIO(frame.to_csv(**options)), float_precision="round_trip")


def to_long_frame(ds):
    return ds.to_dataframe().reset_index()


def to_wide_frame(ds):
    """Columns such as ``theta[north]``, beside the chain and the draw."""
    columns = {}
    for name, array in ds.items():
        dims = [dim for dim in array.dims if dim not in ("chain", "draw")]
        for index in np.ndindex(*(ds.sizes[dim] for dim in dims)):
            subscript = ",".join(str(ds.indexes[dim][i]) for dim, i in zip(dims, index, strict=True))
            columns[f"{name}[{subscript}]" if dims else name] = array[(..., *index)].values.ravel()
    index = pd.MultiIndex.from_product([ds.indexes["chain"], ds.indexes["draw"]])
    return pd.DataFrame(columns, index).reset_index()


def to_r_names(frame):
    frame = frame.rename(columns={"chain": ".chain", "draw": ".iteration"})
    return frame.assign(**{".draw": frame.groupby([".chain", ".iteration"]).ngroup() + 1})


def to_tidybayes_frame(ds):
    """Return a tidy frame with a column per dimension, which is empty for the variables that lack it."""
    frames = [array.to_series().reset_index(name=".value").assign(**{".variable": name}) for name, array in ds.items()]
    return to_r_names(pd.concat(frames))


def duplicate_rows(frame, rng):
    return pd.concat([frame, shuffle_container(frame, rng)])


# Each takes a Dataset and a generator. These name the dimensions of the elements.
NAMED_DIM_FORMS = {
    "dataset": shuffle_container,
    "trace": lambda ds, rng: xr.DataTree.from_dict({"posterior": shuffle_container(ds, rng)}),
    "dict of arrays": lambda ds, rng: {name: shuffle_container(array, rng) for name, array in ds.items()},
    "dict of series": lambda ds, rng: {name: shuffle_container(array.to_series(), rng) for name, array in ds.items()},
    "dict of columns": lambda ds, rng: shuffle_container(to_long_frame(ds), rng).to_dict("list"),
    "extract": lambda ds, rng: az.extract(ds.copy(), keep_dataset=True),
    "extract all, shuffled": lambda ds, rng: az.extract(
        ds.copy(), num_samples=ds.sizes["chain"] * ds.sizes["draw"], random_seed=rng, keep_dataset=True
    ),
    "extract as a frame": lambda ds, rng: az.extract(ds.copy(), keep_dataset=True).to_dataframe(),
    "stacked under another name": lambda ds, rng: shuffle_container(ds.stack(sim=["draw", "chain"]), rng),
    "stacked without an index": lambda ds, rng: shuffle_container(
        ds.stack(sim=["chain", "draw"]).reset_index("sim"), rng
    ),
    "stacked with the elements": lambda ds, rng: shuffle_container(ds.stack(cell=["group", "chain", "draw"]), rng),
    "long": lambda ds, rng: ds.to_dataframe(),
    "long, shuffled": lambda ds, rng: shuffle_container(ds.to_dataframe(["week", "draw", "group", "chain"]), rng),
    "long, reset": lambda ds, rng: shuffle_container(to_long_frame(ds), rng),
    "long, partly reset": lambda ds, rng: shuffle_container(ds.to_dataframe().reset_index(["draw", "week"]), rng),
    "long, polars": lambda ds, rng: pl.from_pandas(shuffle_container(to_long_frame(ds), rng)),
    "long, lazy": lambda ds, rng: pl.from_pandas(to_long_frame(ds)).lazy(),
    "long, csv": lambda ds, rng: round_trip_csv(shuffle_container(to_long_frame(ds), rng)),
    "long, nullable": lambda ds, rng: shuffle_container(to_long_frame(ds), rng).convert_dtypes(),
    "long, arrow": lambda ds, rng: shuffle_container(to_long_frame(ds), rng).convert_dtypes(dtype_backend="pyarrow"),
    "long, categorical": lambda ds, rng: shuffle_container(to_long_frame(ds), rng).astype(
        {"group": "category", "chain": "category"}
    ),
    "long, numbers as text": lambda ds, rng: shuffle_container(to_long_frame(ds), rng).astype(
        {"draw": str, "chain": str}
    ),
    "long, with a coordinate": lambda ds, rng: shuffle_container(
        to_long_frame(ds.assign_coords(days=ds["week"].str.len())), rng
    ),
    "long, joined by chain": lambda ds, rng: pd.concat(
        [to_long_frame(ds.isel(chain=[i])) for i in range(ds.sizes["chain"])][::-1]
    ),
    "long, duplicated": lambda ds, rng: duplicate_rows(to_long_frame(ds), rng),
    "unstacked": lambda ds, rng: shuffle_container(ds.to_dataframe().unstack("group"), rng),
    "unstacked twice, reset": lambda ds, rng: shuffle_container(
        ds.to_dataframe().unstack(["week", "group"]).reset_index(), rng
    ),
    "unstacked by chain": lambda ds, rng: shuffle_container(ds.to_dataframe().unstack("chain"), rng),
    "dict of unstacked": lambda ds, rng: {
        name: array.to_series().unstack(array.dims[-1]) for name, array in ds.items()
    },
    "melted": lambda ds, rng: shuffle_container(to_long_frame(ds).melt(["chain", "draw", "group", "week"]), rng),
    "gathered": lambda ds, rng: shuffle_container(to_tidybayes_frame(ds), rng),
}
# These put labels between brackets.
SUBSCRIPT_FORMS = {
    "wide": lambda ds, rng: shuffle_container(to_wide_frame(ds), rng),
    "wide, csv": lambda ds, rng: round_trip_csv(shuffle_container(to_wide_frame(ds), rng), index=False),
    "wide, no draw column": lambda ds, rng: shuffle_container(to_wide_frame(ds).drop(columns="draw"), rng),
    "wide, no draw column, csv": lambda ds, rng: round_trip_csv(
        shuffle_container(to_wide_frame(ds).drop(columns="draw"), rng)
    ),
    "wide, from R": lambda ds, rng: shuffle_container(to_r_names(to_wide_frame(ds)), rng),
    "tidy": lambda ds, rng: shuffle_container(
        to_r_names(to_wide_frame(ds)).melt([".chain", ".iteration", ".draw"]), rng
    ),
    "tidy, polars": lambda ds, rng: pl.from_pandas(to_wide_frame(ds)).unpivot(index=["chain", "draw"]),
    "tidy, pivoted": lambda ds, rng: (
        to_wide_frame(ds)
        .melt(["chain", "draw"], var_name="term")
        .pivot(index=["chain", "draw"], columns="term", values="value")
    ),
}


def build_dataset(rng, chains, draws, groups, weeks):
    coords = {"chain": range(chains), "draw": 5 + 3 * np.arange(draws), "group": groups, "week": weeks}
    dims = {"sigma": [], "theta": ["group"], "beta": ["group", "week"]}
    shapes = {
        name: [len(coords[dim]) for dim in ["chain", "draw", *element_dims]] for name, element_dims in dims.items()
    }
    return xr.Dataset({name: (["chain", "draw", *dims[name]], rng.normal(size=shapes[name])) for name in dims}, coords)


def get_element_axes(array):
    dims = array.dims[2:]
    return Axes(dims, array.shape[2:], tuple(array.indexes[dim] for dim in dims))


# Lengths this small coincide in most examples.
LENGTH = st.integers(2, 4)


@pytest.mark.parametrize("form", NAMED_DIM_FORMS | SUBSCRIPT_FORMS)
@settings(max_examples=7)
@given(st.integers(1, 4), LENGTH, st.integers(1, 4), LENGTH, st.sampled_from(list(LABELS)), st.integers(0, 99))
def test_read_draws_preserves_chain_draw_and_element(form, chains, draws, groups, weeks, labels, seed):
    if form in SUBSCRIPT_FORMS and labels == "permuted positions":
        labels = "integers"  # as subscripts these are ambiguous, and raise an error
    rng = np.random.default_rng(seed)
    ds = build_dataset(rng, chains, draws, LABELS[labels][:groups], LABELS["text"][:weeks])
    model_axes = {name: get_element_axes(array) for name, array in ds.items()}
    actual = Draws.from_container(
        (NAMED_DIM_FORMS | SUBSCRIPT_FORMS)[form](ds, rng), model_axes=model_axes
    ).read_variables(model_axes)[0]
    for name, array in ds.items():
        np.testing.assert_array_equal(actual[name].values, array.values)


@pytest.mark.parametrize("form", NAMED_DIM_FORMS)
@settings(max_examples=3)
@given(LENGTH, LENGTH, LENGTH, LENGTH, st.sampled_from(["text", "integers", "permuted positions"]), st.integers(0, 99))
def test_read_draws_infers_dimensions_without_model(form, chains, draws, groups, weeks, labels, seed):
    rng = np.random.default_rng(seed)
    ds = build_dataset(rng, chains, draws, LABELS[labels][:groups], LABELS["text"][:weeks])
    source = Draws.from_container(NAMED_DIM_FORMS[form](ds, rng))
    for name, array in ds.items():
        variable = source.read_variables({name: None})[0][name]
        values, axes = variable.flatten_elements(), variable.axes
        assert set(axes.dims) == set(array.dims[2:])
        actual = (Axes(("chain", "draw"), values.shape[:2], (None, None)) + axes).to_data_array(values)
        in_order = actual.sel({dim: ds[dim].values for dim in axes.dims}).transpose(*array.dims)
        np.testing.assert_array_equal(in_order.values, array.values)


@pytest.mark.parametrize("form", ["dataset", "extract all, shuffled", "long", "long, polars", "unstacked", "gathered"])
def test_results_are_equal_for_every_container(form):
    rng = np.random.default_rng(0)
    model = br.NormalMeanModel([0.0, 5, 9, 2], sigma=1, groups=LABELS["text"])
    exact = model.exact_draws(400, random_seed=rng)
    ds = exact.copy(data={"mu": model.posterior.mean().values + simulate_autoregressive(rng, 0.7, (4, 400, 4))})
    ds["noise"] = (("chain", "draw", "week"), rng.normal(size=(4, 400, 2)))
    container, loss = NAMED_DIM_FORMS[form](ds, rng), br.losses.Absolute()

    pd.testing.assert_frame_equal(br.check(container, model).table, br.check(ds, model).table)
    for call, fields in (
        (lambda draws: br.bayes_estimate(draws, loss, "mu"), ["action", "mcse"]),
        (lambda draws: br.expected_loss(draws, loss, dict.fromkeys(LABELS["text"], 1), "mu"), ["value", "mcse"]),
    ):
        for field in fields:
            xr.testing.assert_allclose(*(getattr(call(draws), field).sortby("group") for draws in (container, ds)))
    tables = [
        br.decide(draws, lambda mu, g: mu.sel(group=g), ["north", "south"], "mu").table for draws in (container, ds)
    ]
    pd.testing.assert_frame_equal(*tables)
    plotted = [get_plotted_medians(br.plot_model(model, draws, kind="intervals")) for draws in (container, ds)]
    np.testing.assert_array_equal(*plotted)


@given(st.integers(0, 99), st.sampled_from(["float32", "int16", "uint8", "Int64", "bool", "object"]))
def test_bayes_estimate_ignores_dtype(seed, dtype):
    rng = np.random.default_rng(seed)
    ds = build_dataset(rng, 3, 30, [7, 2, 5], ["a"])[["theta"]] > 0
    actual = br.bayes_estimate(shuffle_container(to_long_frame(ds), rng).astype({"theta": dtype}), br.losses.Squared())
    np.testing.assert_allclose(actual.action.sel(group=[7, 2, 5]), ds["theta"].mean(["chain", "draw"]))
