"""Textbook models that are linear and Gaussian given k integrated parameters. See textbook.py."""

import numpy as np
import pymc as pm
from scipy.interpolate import BSpline


def standardize(x):
    return (x - x.mean()) / x.std()


def build_positive_slope():
    """Rethinking: a log-normal slope, a uniform sigma and a centred predictor. k = 2."""
    rng = np.random.default_rng(101)
    kilos = rng.normal(46, 6.5, 300)
    heights = rng.normal(155 + 0.9 * (kilos - 46), 5)
    with pm.Model() as model:
        weight = pm.Data("weight", kilos)
        a = pm.Normal("a", 178, 20)
        b = pm.LogNormal("b", 0, 1)
        sigma = pm.Uniform("sigma", 0, 50)
        mu = pm.Deterministic("mu", a + b * (weight - weight.mean()))
        pm.Normal("height", mu, sigma, observed=heights)
    return model


def build_indexed_interaction():
    """Rethinking: an intercept and a slope for each level of an index variable. k = 1."""
    rng = np.random.default_rng(102)
    region, terrain = rng.integers(2, size=170), rng.beta(1.2, 4, 170)
    income = rng.normal(np.array([0.88, 1.05])[region] + np.array([0.13, -0.15])[region] * (terrain - 0.22), 0.11)
    with pm.Model(coords={"region": ["inland", "coast"], "country": range(170)}) as model:
        rid = pm.Data("rid", region, dims="country")
        rugged = pm.Data("rugged", terrain, dims="country")
        a = pm.Normal("a", 1, 0.1, dims="region")
        b = pm.Normal("b", 0, 0.3, dims="region")
        sigma = pm.Exponential("sigma", 1)
        pm.Deterministic("contrast", b[0] - b[1])
        pm.Normal("income", a[rid] + b[rid] * (rugged - 0.22), sigma, observed=income, dims="country")
    return model


def build_spline():
    """Rethinking: a B-spline basis that sums to one beside an intercept, so only the prior identifies them. k = 1."""
    rng = np.random.default_rng(103)
    year = np.sort(rng.uniform(900, 2000, 200))
    day = rng.normal(104 + 4 * np.sin(year / 130), 6)
    knots = np.pad(np.quantile(year, np.linspace(0, 1, 10)), 3, mode="edge")
    basis = BSpline.design_matrix(year, knots, 3).toarray()
    with pm.Model() as model:
        a = pm.Normal("a", 100, 10)
        w = pm.Normal("w", mu=0, sigma=10, shape=basis.shape[1])
        mu = pm.Deterministic("mu", a + pm.math.dot(np.asarray(basis, order="F"), w.T))
        sigma = pm.Exponential("sigma", 1)
        pm.Normal("day", mu, sigma, observed=day)
    return model


def build_precision_regression():
    """Doing Bayesian Data Analysis: precisions throughout, and slopes mapped back to the data's scale. k = 1."""
    rng = np.random.default_rng(104)
    x = rng.multivariate_normal([6, 35, 17], [[1.8, 20, -1], [20, 700, -12], [-1, -12, 5]], 50)
    y = rng.normal(990 + x @ [12, -2.8, -1], 32)
    zx = (x - x.mean(axis=0)) / x.std(axis=0)
    with pm.Model(coords={"predictor": ["spending", "takers", "class_size"]}) as model:
        zbeta0 = pm.Normal("zbeta0", mu=0, tau=1 / 2**2)
        zbeta = pm.Normal("zbeta", mu=0, tau=1 / 2**2, dims="predictor")
        tau = pm.Gamma("tau", 0.01, 0.01)
        pm.Normal("score", mu=zbeta0 + pm.math.dot(zbeta, zx.T), tau=tau, observed=standardize(y))
        pm.Deterministic("beta", zbeta * y.std() / x.std(axis=0), dims="predictor")
        pm.Deterministic("sigma", y.std() / pm.math.sqrt(tau))
    return model


def build_sigma_per_group():
    """Bayesian Analysis with Python: a mean and a sigma for each day. Seven independent components with k = 1."""
    rng = np.random.default_rng(105)
    idx = rng.permutation(np.repeat(np.arange(7), [14, 18, 25, 40, 19, 70, 60]))
    tips = rng.normal(np.linspace(2.5, 3.4, 7)[idx], np.linspace(0.8, 1.6, 7)[idx])
    with pm.Model(coords={"day": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]}) as model:
        mu = pm.Normal("μ", mu=0, sigma=10, dims="day")
        sigma = pm.HalfNormal("σ", sigma=10, dims="day")
        pm.Normal("tip", mu=mu[idx], sigma=sigma[idx], observed=tips)
    return model


def build_growing_noise():
    """Bayesian Analysis with Python: a sigma that is linear in the predictor. k = 2."""
    rng = np.random.default_rng(106)
    months = rng.integers(25, size=400).astype(float)
    lengths = rng.normal(48 + 7.7 * np.sqrt(months), 2.2 + 0.05 * months)
    with pm.Model() as model:
        x = pm.Data("x", months)
        alpha = pm.Normal("α", sigma=10)
        beta = pm.Normal("β", sigma=10)
        gamma = pm.HalfNormal("γ", sigma=10)
        delta = pm.HalfNormal("δ", sigma=10)
        mu = pm.Deterministic("μ", alpha + beta * x**0.5)
        sigma = pm.Deterministic("σ", gamma + delta * x)
        pm.Normal("length", mu=mu, sigma=sigma, observed=lengths, shape=x.shape)
    return model


def build_growth_curve():
    """BDA3: an asymptote with a nonlinear rate, flat coefficients and a flat prior on log sigma. k = 2.

    As the rate nears 1, its density falls as 1 - rate while limit and gap grow as 1 / (1 - rate). So their sds are
    infinite, though that tail holds almost no mass.
    """
    rng = np.random.default_rng(107)
    age = np.sort(rng.uniform(1, 30, 45))
    size = rng.normal(2.65 - 0.97 * 0.87**age, 0.07)
    with pm.Model() as model:
        limit = pm.Flat("limit")
        gap = pm.Flat("gap")
        rate = pm.Beta("rate", 4, 3)
        log_sigma = pm.Flat("log_sigma")
        pm.Normal("size", limit - gap * rate**age, pm.math.exp(log_sigma), observed=size)
    return model


def build_measurement_error():
    """Rethinking: a latent true outcome for each row, seen with a known error. k = 1."""
    rng = np.random.default_rng(108)
    age = rng.normal(size=50)
    marriage = standardize(rng.normal(-0.7 * age, 0.7))
    error = rng.uniform(0.1, 0.8, 50)
    measured = rng.normal(rng.normal(-0.6 * age + 0.05 * marriage, 0.65), error)
    with pm.Model() as model:
        sigma = pm.Exponential("sigma", 1)
        a = pm.Normal("a", 0, 0.2)
        b_age = pm.Normal("bA", 0, 0.5)
        b_marriage = pm.Normal("bM", 0, 0.5)
        true = pm.Normal("D_true", a + b_age * age + b_marriage * marriage, sigma, shape=50)
        pm.Normal("D_obs", true, error, observed=measured)
    return model


def build_shrunken_anova():
    """Doing Bayesian Data Analysis: centred deflections, a gamma prior by mode and sd, and a covariate. k = 2."""
    rng = np.random.default_rng(109)
    group, thorax = np.repeat(np.arange(8), 15), rng.normal(0.82, 0.08, 120)
    y = rng.normal(57 + rng.normal(0, 11, 8)[group] + 130 * (thorax - 0.82), 10)
    mode, sd = y.std() / 2, 2 * y.std()
    rate = (mode + np.sqrt(mode**2 + 4 * sd**2)) / (2 * sd**2)
    with pm.Model() as model:
        a_sigma = pm.Gamma("a_sigma", 1 + mode * rate, rate)
        a0 = pm.Normal("a0", y.mean(), tau=1 / (5 * y.std()) ** 2)
        a = pm.Normal("a", 0.0, tau=1 / a_sigma**2, shape=8)
        a_met = pm.Normal("a_met", 0, tau=1 / (2 * y.std() / thorax.std()) ** 2)
        y_sigma = pm.Uniform("y_sigma", y.std() / 100, y.std() * 10)
        pm.Normal("y", a0 + a[group] + a_met * (thorax - thorax.mean()), tau=1 / y_sigma**2, observed=y)
        b0 = pm.Deterministic("b0", pm.math.mean(a0 + a))
        pm.Deterministic("b", a0 + a - b0)
    return model


def build_nested_classrooms():
    """Regression and Other Stories: a treatment effect with classes in schools, not centred. k = 3."""
    rng = np.random.default_rng(110)
    school_index = np.repeat(np.arange(12), 3)
    room = np.repeat(np.arange(36), rng.integers(4, 12, 36))
    treated, pre = rng.integers(2, size=36)[room], rng.normal(size=room.size)
    effects = rng.normal(0, 4, 12)[school_index] + rng.normal(0, 3, 36)
    post = rng.normal(70 + 5 * treated + 6 * pre + effects[room], 8)
    coords = {"school": list("ABCDEFGHIJKL"), "room": np.arange(1, 37), "term": ["treated", "pre_test"]}
    with pm.Model(coords=coords) as model:
        x = pm.Data("X", np.column_stack([treated, pre]))
        intercept = pm.Normal("Intercept", post.mean(), 2.5 * post.std())
        beta = pm.Normal("beta", 0, 2.5 * post.std(), dims="term")
        sd_school = pm.HalfStudentT("sd_school", nu=4, sigma=post.std())
        sd_room = pm.HalfStudentT("sd_room", nu=4, sigma=post.std())
        z_school = pm.Normal("z_school", dims="school")
        z_room = pm.Normal("z_room", dims="room")
        level = pm.Deterministic("level", z_school[school_index] * sd_school + z_room * sd_room, dims="room")
        sigma = pm.HalfStudentT("sigma", nu=4, sigma=post.std())
        pm.Normal("post_test", intercept + x @ beta + level[room], sigma, observed=post)
    return model


def build_crossed_zero_sum():
    """BDA3: a two-way layout with crossed effects that sum to zero, under half-Cauchy scales. k = 3."""
    rng = np.random.default_rng(111)
    variety, field = np.divmod(rng.permutation(np.tile(np.arange(70), 2))[:110], 10)
    harvest = rng.normal(20 + rng.normal(0, 2, 7)[variety] + rng.normal(0, 1.5, 10)[field], 1.5)
    with pm.Model(coords={"variety": list("ABCDEFG"), "field": range(10)}) as model:
        grand = pm.Normal("grand", 20, 10)
        scale = pm.HalfCauchy("scale", 2.5, shape=2)
        by_variety = pm.ZeroSumNormal("by_variety", sigma=scale[0], dims="variety")
        by_field = pm.ZeroSumNormal("by_field", sigma=scale[1], dims="field")
        sigma = pm.HalfCauchy("sigma", 2.5)
        pm.Normal("harvest", grand + by_variety[variety] + by_field[field], sigma, observed=harvest)
    return model


def build_correlated_slopes():
    """Rethinking: varying intercepts and slopes with an LKJ prior on the pair. k = 4."""
    rng = np.random.default_rng(112)
    truth = rng.multivariate_normal([3.5, -1], [[1, -0.35], [-0.35, 0.36]], 20)
    cafe, afternoon = np.repeat(np.arange(20), 10), np.tile([0, 1], 100)
    wait = rng.normal(truth[cafe, 0] + truth[cafe, 1] * afternoon, 0.5)
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("chol_cov", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
        a = pm.Normal("a", 5, 2)
        b = pm.Normal("b", -1, 0.5)
        ab = pm.MvNormal("ab_cafe", mu=pm.math.stack([a, b]), chol=chol, shape=(20, 2))
        sigma = pm.Exponential("sigma", 1)
        pm.Normal("wait", ab[cafe, 0] + ab[cafe, 1] * afternoon, sigma, observed=wait)
    return model


def build_local_level():
    """Bayesian Analysis with Python: a random walk seen through noise. k = 2."""
    rng = np.random.default_rng(113)
    y = rng.normal(10 + rng.normal(0, 0.5, 60).cumsum(), 1)
    with pm.Model(coords={"year": np.arange(1961, 2021)}) as model:
        step = pm.HalfNormal("step", 1)
        level = pm.GaussianRandomWalk("level", sigma=step, init_dist=pm.Normal.dist(10, 5), dims="year")
        sigma = pm.HalfStudentT("sigma", nu=3, sigma=2)
        pm.Normal("y", level, sigma, observed=y, dims="year")
    return model


def build_autoregression():
    """Regression and Other Stories: an observed series on its last two values and a constant. k = 1."""
    rng = np.random.default_rng(114)
    y = [5.0, 5.2]
    for shock in rng.normal(0, 0.7, 118):
        y.append(1.5 + 0.95 * y[-1] - 0.25 * y[-2] + shock)
    with pm.Model() as model:
        rho = pm.Normal("rho", 0, [5, 1, 1], shape=3)
        sigma = pm.Exponential("sigma", 1 / np.std(y))
        pm.AR("y", rho=rho, sigma=sigma, constant=True, init_dist=pm.Normal.dist(5, 10, shape=2), observed=y)
    return model


def build_marginal_gp():
    """Bayesian Analysis with Python: a Gaussian process with its values integrated out. k = 3."""
    rng = np.random.default_rng(115)
    x = np.sort(rng.uniform(0, 12, 30))
    y = rng.normal(np.sin(x), 0.25)
    with pm.Model() as model:
        length = pm.Gamma("ℓ", 2, 0.5)
        eta = pm.HalfNormal("η", 2)
        gp = pm.gp.Marginal(cov_func=eta**2 * pm.gp.cov.ExpQuad(1, ls=length))
        sigma = pm.HalfCauchy("σ", 1)
        gp.marginal_likelihood("y", X=x[:, None], y=y, sigma=sigma)
    return model
