"""Reference distributions in arbitrary precision. Call them with ``mp.workdps(DIGITS)`` in force.

Each has ``compute_tails(x)``, which returns (P(X <= x), P(X > x)); ``logpdf(x)``; and ``compute_moments()``, which
returns the mean and variance.
"""

import itertools

import mpmath as mp
from mpmath.calculus.quadrature import GaussLegendre

DIGITS = 90
TOLERANCE = mp.mpf(10) ** -25
# Gamma(a) is the limit of b * Beta(a, b). At this b they agree to 20 digits for every shape in the sweep.
LIMITING_SHAPE = 10**45
# Beyond this the continued fraction needs too many terms within five standard deviations of the mean.
LARGE_SHAPE = 5000
GAUSS_LEGENDRE = GaussLegendre(mp.mp).get_nodes(-1, 1, degree=5, prec=120)  # 48 nodes


def compute_log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def compute_beta_tails(a, b, x, complement):
    """Return both tails by the continued fraction. mpmath's series does not converge at large shapes."""
    if x <= 0 or complement <= 0:
        return (mp.mpf(0), mp.mpf(1)) if x <= 0 else (mp.mpf(1), mp.mpf(0))
    if x > (a + 1) / (a + b + 2):
        return compute_beta_tails(b, a, complement, x)[::-1]
    if min(a, b) > LARGE_SHAPE and (a / (a + b) - x) ** 2 < 25 * Beta(a, b).compute_moments()[1]:
        return integrate_beta_tails(a, b, x)
    # Lentz's method for 1 + t1 / (1 + t2 / (1 + ...)).
    fraction, numerator_ratio, denominator_ratio = mp.mpf(1), mp.mpf(1), mp.mpf(0)
    for m in itertools.count():
        previous = fraction
        odd_term = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        even_term = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        for term in (odd_term, even_term):
            numerator_ratio = 1 + term / numerator_ratio
            denominator_ratio = 1 / (1 + term * denominator_ratio)
            fraction *= numerator_ratio * denominator_ratio
        if abs(fraction / previous - 1) < TOLERANCE:
            break
    lower_tail = mp.exp(a * mp.log(x) + b * mp.log(complement) - compute_log_beta(a, b)) / a / fraction
    return lower_tail, 1 - lower_tail


def integrate_beta_tails(a, b, x):
    """Return both tails from the integral of the density over the twelve standard deviations below x."""
    sd, log_constant = mp.sqrt(Beta(a, b).compute_moments()[1]), compute_log_beta(a, b)
    points = [(x + 6 * sd * (node - 1), 6 * sd * weight) for node, weight in GAUSS_LEGENDRE]
    lower_tail = sum(
        weight * mp.exp((a - 1) * mp.log(t) + (b - 1) * mp.log(1 - t) - log_constant) for t, weight in points
    )
    return lower_tail, 1 - lower_tail


class Normal:
    def __init__(self, mu, sigma):
        self.mu, self.sigma = mp.mpf(mu), mp.mpf(sigma)

    def compute_tails(self, x):
        return mp.ncdf(x, self.mu, self.sigma), mp.ncdf(-x, -self.mu, self.sigma)

    def logpdf(self, x):
        return mp.log(mp.npdf(x, self.mu, self.sigma))

    def compute_moments(self):
        return self.mu, self.sigma**2


class StudentT:
    def __init__(self, nu):
        self.nu = mp.mpf(nu)

    def compute_tails(self, x):
        total = self.nu + x * x
        smaller_tail = compute_beta_tails(self.nu / 2, mp.mpf(0.5), self.nu / total, x * x / total)[0] / 2
        return (smaller_tail, 1 - smaller_tail) if x < 0 else (1 - smaller_tail, smaller_tail)

    def logpdf(self, x):
        nu = self.nu
        return -(nu + 1) / 2 * mp.log1p(x * x / nu) - mp.log(nu) / 2 - compute_log_beta(nu / 2, mp.mpf(0.5))

    def compute_moments(self):
        return 0 if self.nu > 1 else mp.nan, self.nu / (self.nu - 2) if self.nu > 2 else mp.inf


class Beta:
    def __init__(self, alpha, beta):
        self.a, self.b = mp.mpf(alpha), mp.mpf(beta)

    def compute_tails(self, x):
        return compute_beta_tails(self.a, self.b, x, 1 - x)

    def logpdf(self, x):
        return (self.a - 1) * mp.log(x) + (self.b - 1) * mp.log1p(-x) - compute_log_beta(self.a, self.b)

    def compute_moments(self):
        total = self.a + self.b
        return self.a / total, self.a * self.b / (total**2 * (total + 1))


class LogGamma:
    def __init__(self, alpha, shift, power):
        self.a, self.shift, self.power = mp.mpf(alpha), mp.mpf(shift), mp.mpf(power)

    def compute_tails(self, x):
        g = mp.exp((x - self.shift) / self.power)
        probabilities = compute_beta_tails(
            self.a, mp.mpf(LIMITING_SHAPE), g / (g + LIMITING_SHAPE), LIMITING_SHAPE / (g + LIMITING_SHAPE)
        )
        return probabilities if self.power > 0 else probabilities[::-1]

    def logpdf(self, x):
        log_g = (x - self.shift) / self.power
        return self.a * log_g - mp.exp(log_g) - mp.loggamma(self.a) - mp.log(abs(self.power))

    def compute_moments(self):
        return self.shift + self.power * mp.psi(0, self.a), self.power**2 * mp.psi(1, self.a)


class GeneralizedGamma:
    def __init__(self, alpha, scale, power):
        self.log = LogGamma(alpha, mp.log(scale), power)

    def compute_tails(self, x):
        return self.log.compute_tails(mp.log(x)) if x > 0 else (0, 1)

    def logpdf(self, x):
        return self.log.logpdf(mp.log(x)) - mp.log(x)

    def compute_moments(self):
        a, shift, power = self.log.a, self.log.shift, self.log.power
        first, second = (mp.exp(k * shift) * mp.rf(a, k * power) if a + k * power > 0 else mp.inf for k in (1, 2))
        return first, second - first**2 if mp.isfinite(second) else mp.inf


class BetaBinomial:
    """Tails by summation. For n above MAX_SUMMED_TRIALS, the shapes must be integers."""

    MAX_SUMMED_TRIALS = 200_000

    def __init__(self, n, alpha, beta):
        self.n, self.a, self.b = int(n), mp.mpf(alpha), mp.mpf(beta)
        if self.n <= self.MAX_SUMMED_TRIALS:
            masses = [mp.exp(self.logpdf(0))]
            for k in range(self.n):
                masses.append(masses[-1] * ((self.n - k) * (self.a + k)) / ((k + 1) * (self.b + (self.n - k - 1))))
            self.lower_tails = list(itertools.accumulate(masses))
            self.upper_tails = list(itertools.accumulate(reversed(masses)))[::-1]

    def compute_tails(self, x):
        k = int(x)
        if not 0 <= k < self.n:
            return (0, 1) if k < 0 else (1, 0)
        if self.n <= self.MAX_SUMMED_TRIALS:
            return self.lower_tails[k], self.upper_tails[k + 1]
        # The rate is the a-th smallest of a + b - 1 uniform numbers, so the two samples can swap roles.
        return BetaBinomial(self.a + self.b - 1, k + 1, self.n - k).compute_tails(self.a - 1)[::-1]

    def logpdf(self, x):
        k = int(x)
        return (
            mp.log(mp.binomial(self.n, k))
            + compute_log_beta(self.a + k, self.b + (self.n - k))
            - compute_log_beta(self.a, self.b)
        )

    def compute_moments(self):
        mean, variance = Beta(self.a, self.b).compute_moments()
        return self.n * mean, self.n * (self.n + self.a + self.b) * variance
