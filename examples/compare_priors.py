"""Five priors on the diabetes data: which predicts best?

Start the service with `make run`, then: .venv/bin/python examples/compare_priors.py
"""

import pandas as pd
from sklearn.datasets import load_diabetes

from postfit import Client

# Efron et al. (2004): ten measurements on 442 patients, and how far the disease went in a year.
patients = load_diabetes(as_frame=True).frame
test = patients.sample(100, random_state=1)

client = Client()  # at POSTFIT_URL, or http://127.0.0.1:8000
train = client.upload(patients.drop(test.index))

# `.^2` adds every product of two measurements. Most of these 55 predictors are noise, so the prior matters.
priors = ["unit_information", "g", "ridge", "lasso", "horseshoe"]
fits = {prior: client.fit("target ~ .^2", train, prior=prior, name=prior, seed=1) for prior in priors}

scores = {}
for prior, fit in fits.items():
    held_out = fit.predict(test).metrics
    checks = fit.check("sd", "skewness")
    scores[prior] = {
        "test_rmse": held_out.rmse,
        "test_r2": held_out.r2,
        "coverage": held_out.coverage,
        "p_sd": checks["sd"].p_value,
        "p_skewness": checks["skewness"].p_value,
        "dic": fit.criteria["dic"],
        "waic": fit.criteria["waic"],
    }
print(pd.DataFrame(scores).T.round(2).to_string(), end="\n\n")

comparison = client.compare(fits.values())
print(comparison)
