"""Times Bambi with nutpie on one model: python answer_bambi.py MODEL.json. run.py describes the exchange.

This runs in the peers' environment. Bambi's default priors are scaled to the data as Postfit's are.
"""

import json
import sys
import time
from pathlib import Path

import arviz
import bambi
import pandas as pd
from xarray import DataTree

MODEL = json.loads(Path(sys.argv[1]).read_text())


def say(**fields: float) -> None:
    print(f"\n{json.dumps(fields)}", flush=True)


def sample(table: pd.DataFrame, **lengths: int) -> tuple[bambi.Model, DataTree]:
    response, family = MODEL["response"], MODEL["family"]
    if MODEL["trials"]:
        response = f"p({response}, {MODEL['trials']})"
    elif family == "binomial":
        family = "bernoulli"
    model = bambi.Model(f"{response} ~ {MODEL['terms']}", table, family=family)
    return model, model.fit(inference_method="nutpie", cores=1, progressbar=False, **lengths)


def rehearse(table: pd.DataFrame) -> None:
    """Compiled code is reused only for data of the same shape, so this takes every row and few draws."""
    model, fit = sample(table, chains=1, draws=4, tune=4)
    model.compute_log_likelihood(fit)


def answer(table: pd.DataFrame) -> None:
    start = time.perf_counter()
    model, fit = sample(table, chains=MODEL["chains"], draws=MODEL["draws"])
    summary = arviz.summary(fit, round_to="none")
    say(sampling=float(fit.posterior.attrs["sampling_time"]), ess=float(summary["ess_bulk"].min()))
    model.compute_log_likelihood(fit)
    elpd = float(arviz.loo(fit, reff=1.0).elpd)
    say(answer=time.perf_counter() - start, elpd_loo=elpd)


if __name__ == "__main__":
    data = pd.read_csv(MODEL["data"])
    rehearse(data)
    say(ready=True)
    for _ in sys.stdin:
        answer(data)
