"""Postfit beside the fastest peer, on one core."""

from dataclasses import dataclass
from statistics import geometric_mean, median

from benchmarks.machine import ONE_CORE, confined_to, note
from benchmarks.peers.run import Timing, race
from benchmarks.service import columns, serving
from benchmarks.tables import Options, Table, duration, number, times, verdict
from benchmarks.workloads import HEADLINE, Workload

NAMES = [workload.name for workload in HEADLINE]
PATIENCE_SECONDS = 120
TIME_TARGET, MEAN_TARGET = 10, 30


@dataclass(frozen=True)
class Outcome:
    workload: Workload
    postfit: Timing
    converged: bool
    peers: list[Timing]


def run(options: Options) -> list[Table]:
    outcomes = []
    for workload, postfit, converged in _time_postfit([w for w in HEADLINE if options.wants(w.name)]):
        note(workload.title)
        peers = [] if options.postfit_only else race(workload, options.patience or PATIENCE_SECONDS)
        outcomes.append(Outcome(workload, postfit, converged, peers))
    return [_answers(outcomes), _ess_rates(outcomes), _every_tool(outcomes)]


def _time_postfit(workloads: list[Workload]) -> list[tuple[Workload, Timing, bool]]:
    found = []
    # The client shares the core too, as a peer's caller does.
    with serving(ONE_CORE) as service, confined_to(ONE_CORE):
        for workload in workloads:
            body = workload.request | {"data": columns(workload.table)}
            service.fit(body)
            fits = service.fits(body, budget=3)
            timing = Timing(
                "Postfit",
                summary=None,
                answer=median(fit.seconds for fit in fits),
                ess_rate=median(fit.ess_rate for fit in fits),
                elpd_loo=median(fit.result["criteria"]["elpd_loo"] for fit in fits),
            )
            steps = (
                f"{step} {duration(median(fit.result['timings'][step] for fit in fits))}"
                for step in fits[0].result["timings"]
            )
            note(f"{workload.title}: {duration(timing.answer)} ({', '.join(steps)})")
            found.append((workload, timing, all(fit.result["converged"] for fit in fits)))
    return found


def _answers(outcomes: list[Outcome]) -> Table:
    table, ratios = Table(["Time to an answer", "Postfit", "Best peer", "Ratio", "Target", ""]), []
    for outcome in outcomes:
        if outcome.peers:
            # With no peer finished, the time at which one was cut off understates the ratio.
            best = min(outcome.peers, key=lambda peer: (peer.answer is None, peer.answer or peer.cut_off))
            ratios.append((best.answer or best.cut_off) / outcome.postfit.answer)
            table.add(
                outcome.workload.title,
                duration(outcome.postfit.answer),
                f"{answer_text(best)}, {best.tool}",
                *_judged(ratios[-1], TIME_TARGET, outcome.converged),
            )
    return _with_mean(table, ratios)


def _ess_rates(outcomes: list[Outcome]) -> Table:
    table, ratios = Table(["Least bulk ESS a second", "Postfit", "Best peer", "Ratio", "Target", ""]), []
    for outcome in outcomes:
        if rated := [peer for peer in outcome.peers if peer.ess_rate]:
            best = max(rated, key=lambda peer: peer.ess_rate)
            ratios.append(outcome.postfit.ess_rate / best.ess_rate)
            table.add(
                outcome.workload.title,
                number(outcome.postfit.ess_rate),
                f"{number(best.ess_rate)}, {best.tool}",
                *_judged(ratios[-1], outcome.workload.ess_target, outcome.converged),
            )
    return _with_mean(table, ratios)


def _every_tool(outcomes: list[Outcome]) -> Table:
    table = Table(["Workload", "Tool", "Time to an answer", "Least bulk ESS a second", "elpd_loo"])
    for outcome in outcomes:
        for timing in (outcome.postfit, *outcome.peers):
            table.rows.append(
                [
                    outcome.workload.title if timing is outcome.postfit else "",
                    timing.tool,
                    answer_text(timing),
                    number(timing.ess_rate) if timing.ess_rate else "",
                    "" if timing.elpd_loo is None else f"{timing.elpd_loo:,.1f}",
                ]
            )
    return table


def answer_text(timing: Timing) -> str:
    return duration(timing.answer) if timing.answer else f"cut off at {duration(timing.cut_off)}"


def _judged(ratio: float, target: float, converged: bool = True) -> list[str]:
    return [times(ratio), times(target), verdict(ratio >= target) if converged else "**did not converge**"]


def _with_mean(table: Table, ratios: list[float]) -> Table:
    if len(ratios) == len(HEADLINE):
        table.add("**geometric mean**", "", "", *_judged(geometric_mean(ratios), MEAN_TARGET))
    return table
