"""Results as tables for a terminal. Users' text is shown as it is, never as markup or escape codes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from postfit.client.results import Comparison, Estimate, FitResult, Notice, Number


def plain(text: str, style: str = "") -> Text:
    return Text.assemble((_visible(text), style))


def fit_view(request: Mapping[str, Any], result: FitResult, parameters: Sequence[Estimate]) -> Text:
    dropped = f" ({result.n_dropped:,} dropped)" if result.n_dropped else ""
    sampler, criteria = request["sampler"], result.criteria
    scores = [("elpd_loo", "elpd_loo"), ("se", "elpd_loo_se"), ("WAIC", "waic"), ("DIC", "dic")]
    shown_scores = [
        f"{label} {_fixed(criteria[key], 1)}" for label, key in scores if criteria[key] is not None
    ]
    return _lines(
        plain(request["formula"], "bold"),
        plain(f"{request['family']} family, {request['link']} link, {result.n_obs:,} rows{dropped}"),
        plain(f"{result.method}, {sampler['chains']} × {sampler['draws']:,} draws, seed {sampler['seed']}"),
        _table(
            ["", "median", "mean", "sd", "2.5%", "97.5%", "P(>0)", "R-hat", "ESS"],
            map(_estimate_row, parameters),
        ),
        plain(", ".join([*shown_scores, f"R² {_fixed(criteria['r2'], 3)}"])),
        plain("Converged.", "green")
        if result.converged
        else plain("Not converged: do not trust these numbers.", "bold red"),
        *notices(result.warnings),
    )


def comparison_view(comparison: Comparison) -> Text:
    rows = (
        [
            model.name or model.formula,
            *(
                _fixed(value, 1)
                for value in (model.elpd_loo, model.elpd_diff, model.elpd_diff_se, model.waic)
            ),
            *(_fixed(value, 3) for value in (model.stacking_weight, model.probability)),
        ]
        for model in comparison.models
    )
    table = _table(["", "elpd_loo", "diff", "se", "WAIC", "stacking", "P(model)"], rows)
    others = [notice for notice in comparison.warnings if notice.detail != comparison.verdict]
    return _lines(table, plain(comparison.verdict), *notices(others))


def notices(warnings: Iterable[Notice]) -> list[Text]:
    return [Text.assemble(("Note: ", "yellow"), plain(notice.detail)) for notice in warnings]


def _lines(*lines: Text) -> Text:
    return Text("\n").join(lines)


def _table(headers: list[str], rows: Iterable[list[str]]) -> Text:
    """Aligned by hand: Rich's tables cut numbers short to fit the screen, and are slow with many rows."""
    lines = [headers, *([_visible(name), *numbers] for name, *numbers in rows)]
    name_width, *widths = (max(map(cell_len, column)) for column in zip(*lines, strict=True))
    header, *body = (
        "  ".join([name + " " * (name_width - cell_len(name)), *map(str.rjust, numbers, widths)])
        for name, *numbers in lines
    )
    return Text.assemble("\n", (header, "bold"), "\n", "\n".join(body), "\n")


def _visible(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _estimate_row(estimate: Estimate) -> list[str]:
    values = (estimate.median, estimate.mean, estimate.sd, estimate.lower, estimate.upper)
    spread = estimate.sd
    if spread is None and estimate.lower is not None and estimate.upper is not None:
        spread = (estimate.upper - estimate.lower) / 4  # a normal posterior's sd, near enough
    return [
        estimate.name,
        *(_to_precision_of(value, spread) for value in values),
        _fixed(estimate.prob_positive, 3),
        _fixed(estimate.rhat, 3),
        _fixed(estimate.ess_bulk, 0),
    ]


def _to_precision_of(value: Number, sd: Number) -> str:
    """Down to the third digit of the posterior sd. Further digits are Monte Carlo noise."""
    if not (value and sd):
        return _fixed(value, 3)
    decimals = 2 - math.floor(math.log10(sd))
    if -4 <= decimals <= 7:
        return _fixed(value, max(decimals, 0))
    return f"{value:.{min(max(math.floor(math.log10(abs(value))) + decimals, 0), 16)}e}"


def _fixed(value: Number, decimals: int) -> str:
    return "–" if value is None else f"{value:z.{decimals}f}"
