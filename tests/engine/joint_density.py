"""The posterior density of `y ~ x0 + x1 + x2 [+ (1 | g)]`, written from docs/models.md with SciPy alone.

If draws come from a density p, then along any smooth move of the parameters the derivative of log p, with
the move's Jacobian, has mean zero (Stein's identity). A few thousand draws so show a bias of under a tenth
of a posterior sd, in any model whose density can be written down.
"""

import numpy as np
from engine_tools import STANDARD_ERRORS, spreads
from scipy import optimize, special, stats

from postfit_engine.diagnostics.convergence import convergence

SLOPES = ("x0", "x1", "x2")
_STEP = 1e-5


def log_lik(family, y, eta, values):
    """Rows × draws."""
    y, mean, sigma, shape = y[:, None], np.exp(eta), values.get("sigma"), values.get("shape")
    return {
        "gaussian": lambda: stats.norm.logpdf(y, eta, sigma),
        "student_t": lambda: stats.t.logpdf(y, values["nu"], eta, sigma),
        "binomial": lambda: special.log_expit((2 * y - 1) * eta),
        "poisson": lambda: y * eta - mean,
        "negative_binomial": lambda: stats.nbinom.logpmf(y, shape, shape / (shape + mean)),
        "gamma": lambda: stats.gamma.logpdf(y, shape, scale=mean / shape),
        "inverse_gaussian": lambda: stats.invgauss.logpdf(y, mean / shape, scale=shape),
    }[family]()


class Joint:
    def __init__(self, data, family, chosen):
        self.y, self.g, self.family, self.chosen = data["y"], data["g"], family, chosen
        self.x = np.column_stack([data[name] for name in SLOPES])
        self.design = np.column_stack([np.ones(len(self.y)), self.x])
        self.has_sigma = family in ("gaussian", "student_t")
        self.unit = self.y.std(ddof=1) if self.has_sigma else 1.0
        self.centre = (
            self.y.mean() if self.has_sigma else 0 if family == "binomial" else np.log(self.y.mean())
        )
        self.residual_variance = np.linalg.lstsq(self.design, self.y)[1][0] / (len(self.y) - 4)
        if chosen["type"] in ("g", "unit_information"):
            self._maximise()

    def _maximise(self):
        def loss(point):
            extras = dict.fromkeys(("sigma", "shape"), np.exp(point[4])) | {"nu": 1 + np.exp(point[5])}
            return -log_lik(self.family, self.y, self.design @ point[:4, None], extras).sum()

        bounds = [(None, None)] * 4 + [(-5, 12)] * 2
        best = optimize.minimize(loss, [self.centre, 0, 0, 0, 0, 2], bounds=bounds).x
        steps = 1e-3 * np.eye(6)[:4]
        self.estimate, self.best_shape = best[:4], np.exp(best[4])
        differences = [[loss(best + a + b) - loss(best + a) - loss(best + b) for a in steps] for b in steps]
        self.information = (np.array(differences) + loss(best)) / 1e-6

    def __call__(self, values):
        """`values` has draws by name, and the group effects as `u`."""
        beta = np.array([values[name] for name in ("Intercept", *SLOPES)])
        eta, total = self.design @ beta, self._coefficients(beta, values) + self._extras(values)
        if "u" in values:
            eta, sd = eta + values["u"][self.g], values["sd(Intercept|g)"]
            total += stats.norm.logpdf(values["u"], 0, sd).sum(axis=0) - sd / self.unit
        return total + log_lik(self.family, self.y, eta, values).sum(axis=0)

    def _extras(self, values):
        if "shape" in values:
            unit = self.y.mean() if self.family == "inverse_gaussian" else 1
            return -np.sqrt(unit / values["shape"]) - 1.5 * np.log(values["shape"])
        if not self.has_sigma:
            return 0
        sigma, total = values["sigma"], stats.gamma.logpdf(values.get("nu", 2) - 1, 2, scale=10)
        squares = {"diffuse": 100, "g": self.residual_variance, "unit_information": self.residual_variance}
        if self.chosen["type"] in squares:
            return total - 2 * np.log(sigma) - squares[self.chosen["type"]] / (2 * sigma**2)
        return total - sigma / self.unit

    def _coefficients(self, beta, values):
        chosen, slopes = self.chosen, beta[1:]
        intercept = stats.norm.logpdf(self.design.mean(axis=0) @ beta, self.centre, 2.5 * self.unit)
        standard = slopes * self.x.std(axis=0, ddof=1)[:, None] / self.unit
        match chosen["type"]:
            case "weak":
                return intercept - np.sum((slopes * spreads(self.x)[:, None] / self.unit / 2.5) ** 2, 0) / 2
            case "normal":
                return intercept + stats.norm.logpdf(slopes, 0, chosen["sd"]).sum(axis=0)
            case "flat":
                return 0
            case "diffuse":
                return stats.norm.logpdf(beta, 0, 10).sum(axis=0)
            case "unit_information":
                away = beta - self.estimate[:, None]
                return -np.sum(away * (self.information @ away), axis=0) / len(self.y) / 2
            case "g":
                precision = self._null_information(values) / chosen["g"]
                fits = (self.x - self.x.mean(axis=0)) @ slopes
                return 1.5 * np.log(precision) - precision * np.sum(fits**2, axis=0) / 2
            case "ridge" | "lasso":
                each, penalty = stats.norm if chosen["type"] == "ridge" else stats.laplace, values["lambda"]
                return (
                    intercept
                    + each.logpdf(standard, 0, 1 / penalty).sum(0)
                    + np.log(penalty)
                    - penalty**2 / 100
                )
            case "horseshoe":
                tau, local = values["tau"], np.exp(np.arange(-14, 12, 0.5))[:, None, None]
                variance = 1 / ((tau * local) ** -2 + 2.5**-2)
                density = np.exp(-(standard**2) / variance / 2) / np.sqrt(variance) * local / (1 + local**2)
                global_part = stats.halfcauchy.logpdf(tau, scale=chosen["global_scale"])
                return intercept + np.log(density.sum(axis=0)).sum(axis=0) + global_part

    def _null_information(self, values):
        mean, shape = self.y.mean(), self.best_shape
        if self.has_sigma:
            return values["sigma"] ** -2
        return {
            "binomial": mean * (1 - mean),
            "poisson": mean,
            "negative_binomial": 1 / (1 / mean + 1 / shape),
            "gamma": shape,
            "inverse_gaussian": shape / mean,
        }[self.family]


def _moves(values, has_pole):
    """By name: each parameter's velocity, and the rate at which volume grows."""
    for name, value in values.items():
        if name in ("Intercept", *SLOPES) and not (has_pole and name in SLOPES):
            yield f"shift {name}", {name: 1.0}, 0
            yield f"stretch {name}", {name: value - value.mean()}, 1
        elif name == "u":
            yield "stretch the effects", {"u": value}, len(value)
            # These two follow the ridges, along which a chain is slowest.
            yield "trade the intercept for the effects", {"Intercept": 1.0, "u": -1.0}, 0
            sd = values["sd(Intercept|g)"]
            yield "stretch the effects with their sd", {"u": value, "sd(Intercept|g)": sd}, len(value) + 1
        elif name == "shape":  # its tail is too long for a plain stretch to be computed
            yield "stretch shape", {name: value / (1 + value / 100)}, (1 + value / 100) ** -2
        else:
            yield f"stretch {name}", {name: value - (name == "nu")}, 1


def assert_follows(fitted, joint):
    names, draws = fitted.posterior.model.names, fitted.posterior.draws
    shared = len(fitted.result.parameters)
    values = dict(zip(names[:shared], draws[:shared].reshape(shared, -1), strict=True))
    if shared < len(names):
        values["u"] = draws[shared:].reshape(len(names) - shared, -1)
    here = joint(values)
    for label, velocity, growth in _moves(values, has_pole="tau" in values):
        moved = values | {name: values[name] + _STEP * speed for name, speed in velocity.items()}
        rate = (joint(moved) - here) / _STEP + growth
        error = rate.std() / np.sqrt(convergence(rate.reshape(1, *draws.shape[1:]))[3][0])
        assert abs(rate.mean()) < STANDARD_ERRORS * error, (
            f"{label}: {rate.mean() / error:.1f} errors from zero"
        )
