"""The samplers for generalised linear models beside each other, on one core."""

from functools import partial
from statistics import median

from benchmarks import data
from benchmarks.machine import ONE_CORE
from benchmarks.service import columns, serving
from benchmarks.tables import Options, Table, duration, number, times
from benchmarks.workloads import HEADLINE, Workload

WORKLOADS = (
    *(workload for workload in HEADLINE if workload.name in ("wells", "logistic")),
    Workload("poisson", "Poisson, 500 × 6", partial(data.simulate, 500, 5, "poisson"), family="poisson"),
)
NAMES = [workload.name for workload in WORKLOADS]


def run(options: Options) -> list[Table]:
    table = Table(
        ["Workload", "Method", "Time to an answer", "Least bulk ESS a second", "Against `gamerman`"]
    )
    with serving(ONE_CORE) as service:
        for workload in (workload for workload in WORKLOADS if options.wants(workload.name)):
            rates = {}
            for method in ("gamerman", "laplace", "nuts"):
                body = workload.request | {"data": columns(workload.table)}
                body["sampler"]["method"] = method
                fits = service.fits(body)
                rates[method] = median(fit.ess_rate for fit in fits)
                table.add(
                    workload.title,
                    f"`{method}`"
                    + ("" if all(fit.result["converged"] for fit in fits) else ", not converged"),
                    duration(median(fit.seconds for fit in fits)),
                    number(rates[method]),
                    times(rates[method] / rates["gamerman"]),
                )
    return [table]
