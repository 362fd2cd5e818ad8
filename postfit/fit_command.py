"""`postfit fit`: one fit from a file, on a service or in this process."""

import atexit
import gc
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import orjson
import typer
from typer import Argument, Option

_MODEL, _SAMPLER = "Model", "Sampler"
NOT_CONVERGED = 3  # the exit status; 1 is a refusal, and 2 a misuse of the command


def fit(
    data: Annotated[
        Path, Argument(help="CSV, TSV, aligned text, xlsx, Parquet or JSON. - is standard input.")
    ],
    formula: Annotated[str, Argument(help='In R\'s notation, such as "y ~ x + (1 | g)".')],
    url: Annotated[
        str | None,
        Option(
            envvar="POSTFIT_URL",
            help="A service to fit on, with the key in POSTFIT_API_KEY. Without it, runs here.",
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the request and the result as JSON.")] = False,
    report: Annotated[Path | None, Option(dir_okay=False, help="Write an HTML report to this file.")] = None,
    groups: Annotated[bool, Option("--groups", help="List the per-group values too.")] = False,
    read: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="An option for reading the file, such as decimal=comma."),
    ] = None,
    family: Annotated[str | None, Option(help="gaussian by default.", rich_help_panel=_MODEL)] = None,
    link: Annotated[
        str | None, Option(help="The family's usual one by default.", rich_help_panel=_MODEL)
    ] = None,
    prior: Annotated[
        str | None,
        Option(help="On the coefficients: weak, flat, ridge, lasso, horseshoe…", rich_help_panel=_MODEL),
    ] = None,
    priors: Annotated[
        str | None, Option(metavar="JSON", help="All the priors.", rich_help_panel=_MODEL)
    ] = None,
    weights: Annotated[str | None, Option(help="A column of weights.", rich_help_panel=_MODEL)] = None,
    trials: Annotated[str | None, Option(help="A column of binomial trials.", rich_help_panel=_MODEL)] = None,
    known_sd: Annotated[str | None, Option(help="A column of known sds.", rich_help_panel=_MODEL)] = None,
    variance_by: Annotated[
        str | None, Option(help="A column whose groups each get a variance.", rich_help_panel=_MODEL)
    ] = None,
    chains: Annotated[int | None, Option(help="4 by default.", rich_help_panel=_SAMPLER)] = None,
    draws: Annotated[
        int | None, Option(help="Kept in each chain; 1000 by default.", rich_help_panel=_SAMPLER)
    ] = None,
    warmup: Annotated[int | None, Option(help="Discarded in each chain.", rich_help_panel=_SAMPLER)] = None,
    thin: Annotated[int | None, Option(help="Keep one draw in this many.", rich_help_panel=_SAMPLER)] = None,
    seed: Annotated[int | None, Option(help="Drawn and shown if left out.", rich_help_panel=_SAMPLER)] = None,
    method: Annotated[
        str | None, Option(help="auto, laplace, gamerman or nuts.", rich_help_panel=_SAMPLER)
    ] = None,
) -> None:
    """Fit a model to a file, and print the posterior. Exits with 3 if it did not converge."""
    # A run is mostly imports, whose objects live on. Searching them for garbage takes a quarter of it.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    from rich.console import Console

    from postfit.client.client import fit_body
    from postfit.client.display import fit_view, plain
    from postfit.client.errors import PostfitError
    from postfit.client.results import Estimate, FitResult
    from postfit.fit_runs import Order, run_here, run_on_service

    model = {"family": family, "link": link, "prior": prior, "priors": _parse_priors(priors)}
    model |= {"weights": weights, "trials": trials, "known_sd": known_sd, "variance_by": variance_by}
    sampler = {
        "chains": chains,
        "draws": draws,
        "warmup": warmup,
        "thin": thin,
        "seed": seed,
        "method": method,
    }
    _check_report_path(report, data)
    errors = Console(stderr=True, soft_wrap=True)
    try:
        order = Order(
            content=sys.stdin.buffer.read() if str(data) == "-" else data.read_bytes(),
            read_options=_parse_read_options(read or []),
            body=fit_body(formula, model | sampler),
            with_groups=groups,
        )
        outcome = run_on_service(order, url) if url else run_here(order)
        result = FitResult.model_validate(outcome.job["result"])
        if as_json:
            answer = outcome.job | ({"summary": outcome.summary} if groups else {})
            typer.echo(orjson.dumps(answer, option=orjson.OPT_INDENT_2))
        else:
            estimates = (
                [Estimate.model_validate(row) for row in outcome.summary] if groups else result.parameters
            )
            Console(soft_wrap=True).print(fit_view(outcome.job["request"], result, estimates))
            if url:
                errors.print(plain(f"Stored as fit {outcome.job['id']}."))
        if report:
            outcome.save_report(report)
            errors.print(plain(f"Wrote {report}."))
    except BrokenPipeError:
        raise
    except (PostfitError, OSError, ValueError) as error:
        errors.print(plain(f"Error: {error}", "red"))
        if option := re.search(r"\b[Pp]ass (\w+=\w+)", str(error)):
            errors.print(plain(f"Here, such an option is written --read {option[1]}"))
        raise typer.Exit(1) from None
    if not result.converged:
        raise typer.Exit(NOT_CONVERGED)


def _check_report_path(report: Path | None, data: Path) -> None:
    """Before the fit, which may be long."""
    if report and not report.parent.is_dir():
        raise typer.BadParameter(f"There is no folder {report.parent}.", param_hint="--report")
    if report and report.exists() and data.exists() and report.samefile(data):
        raise typer.BadParameter("That would overwrite the data.", param_hint="--report")


def _parse_priors(text: str | None) -> Any:
    try:
        priors = orjson.loads(text or "{}")
    except ValueError as error:
        raise typer.BadParameter(f"It is not JSON: {error}.", param_hint="--priors") from None
    if not isinstance(priors, dict):
        raise typer.BadParameter("It must be a JSON object.", param_hint="--priors")
    return priors


def _parse_read_options(pairs: list[str]) -> dict[str, list[str]]:
    options: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter(f"Write NAME=VALUE, not {pair!r}.", param_hint="--read")
        options.setdefault(name, []).append(value)
    return options
