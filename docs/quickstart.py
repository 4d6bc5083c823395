"""Four models on real data: the exact posterior, a check of real MCMC draws, and a decision from each."""

import numpy as np
import pymc as pm

import bayesrule as br

# Players who came back after one day, of those given each version of the game Cookie Cats (Tactile Entertainment).
RETURNED = {"gate at 30": 20_034, "gate at 40": 20_119}
PLAYERS = {"gate at 30": 44_700, "gate at 40": 45_489}

# Yearly flow of the Nile at Aswan, 1871 to 1885, in 10**8 cubic metres (Cobb 1978).
NILE = [1120, 1160, 963, 1210, 1160, 1160, 813, 1230, 1370, 1140, 995, 935, 1110, 994, 1020]

# Ammonia lost by a plant on 21 days, with its air flow and cooling water temperature (Brownlee 1965).
PLANT = {
    "loss": [42, 37, 37, 28, 18, 18, 19, 20, 15, 14, 14, 13, 11, 12, 8, 7, 8, 8, 9, 15, 15],
    "air": [80, 80, 75, 62, 62, 62, 62, 62, 58, 58, 58, 58, 58, 58, 50, 50, 50, 50, 50, 56, 70],
    "water": [27, 27, 25, 24, 22, 23, 24, 24, 23, 18, 18, 17, 18, 19, 18, 18, 19, 19, 20, 20, 20],
}

# The effect of coaching on test scores at eight schools, and its standard error at each (Rubin 1981).
EFFECTS, ERRORS = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]


def asymmetric_loss(theta, action):
    """Guessing too high costs four times as much as guessing too low."""
    return np.where(action > theta, 4 * (action - theta), theta - action)


with pm.Model(coords={"school": list("ABCDEFGH")}) as schools:
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Normal("theta", mu, tau, dims="school")
    pm.Normal("y", theta, ERRORS, observed=EFFECTS, dims="school")

exact = br.from_pymc(schools)
print(f"=== Your own PyMC model, without MCMC: the eight schools ===\n{exact}\n")
print(br.bayes_estimate(exact, asymmetric_loss, var_name="theta"), end="\n\n")
print("NUTS cannot enter this model's funnel, where tau is small:")
print(br.check(pm.sample(model=schools, random_seed=1, quiet=True), exact))

models = {
    "Retention in an A/B test": br.BetaBinomialModel(RETURNED, PLAYERS),
    "The mean flow of the Nile": br.NormalMeanModel(NILE),
    "Ammonia loss": br.LinearModel.from_formula("loss ~ air + water", PLANT),
}
for title, model in models.items():
    print(f"\n=== {title} ===\n{model}\n")
    trace = model.sample(random_seed=1, progressbar=False)
    result = br.check(trace, model)
    print(result, end="\n\n")
    result.assert_passed()
    print(br.bayes_estimate(model, asymmetric_loss), end="\n\n")
    print(br.bayes_estimate(trace, asymmetric_loss, var_name=model.var_names[0]))

print("\n=== The last draws again, with the coefficients pulled 15% toward their mean ===")
draws = trace["posterior"].to_dataset()
centre = draws["beta"].mean(["chain", "draw"])
print(br.check(draws.assign(beta=centre + 0.85 * (draws["beta"] - centre)), model))
