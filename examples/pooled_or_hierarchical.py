"""Simulated test scores in 60 schools: one mean, a mean for each school, or a variance for each too?

Start the service with `make run`, then: .venv/bin/python examples/pooled_or_hierarchical.py
"""

import numpy as np

from postfit import Client

random = np.random.default_rng(1)
sizes = random.integers(3, 35, 60)
means, spreads = random.normal(50, 5, 60), random.lognormal(np.log(9), 0.3, 60)
school = np.repeat(np.arange(60), sizes)
pupils = {"school": school.tolist(), "score": random.normal(means[school], spreads[school]).tolist()}

client = Client()  # at POSTFIT_URL, or http://127.0.0.1:8000
pooled = client.fit("score ~ 1", pupils, name="pooled", seed=1)
by_school = client.fit("score ~ 1 + (1 | school)", pupils, name="school means", seed=1)
with_variances = client.fit(
    "score ~ 1 + (1 | school)", pupils, variance_by="school", name="means and variances", seed=1
)
print(by_school, end="\n\n")

comparison = client.compare(pooled, by_school, with_variances)
print(comparison, end="\n\n")

between, within = "`sd(Intercept|school)`^2", "sigma^2"
share = by_school.contrasts({"share": f"{between} / ({between} + {within})"})["share"]
print(f"Schools account for {share.mean:.0%} of the variance ({share.lower:.0%} to {share.upper:.0%}).")

# A small school borrows from the others, and a school that the fit never saw is less certain still.
schools = {"largest": int(sizes.argmax()), "smallest": int(sizes.argmin()), "new": 999}
expected = by_school.predict({"school": list(schools.values())}, type="mean")
for name, mean, sd in zip(schools, expected.mean, expected.sd, strict=True):
    print(f"The mean of the {name} school is {mean:.1f} ± {sd:.1f}.")
