"""The `postfit` command. Each subcommand imports what it needs, so that none pays for the others."""

from pathlib import Path
from typing import Annotated

import typer

from postfit.fit_command import fit

app = typer.Typer(
    help="Fast Bayesian regression as a service. Settings come from POSTFIT_* environment variables.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Host = Annotated[
    str | None, typer.Option(help="The address to listen on.", show_default="POSTFIT_HOST, or 127.0.0.1")
]
Port = Annotated[
    int | None, typer.Option(help="0 takes any free port.", show_default="POSTFIT_PORT, or 8000")
]


@app.command()
def serve(host: Host = None, port: Port = None) -> None:
    """Run the whole service on this machine: API, worker and SQLite."""
    from postfit.service.serve import run_service

    run_service(host=host, port=port)


app.command()(fit)


@app.command()
def api(host: Host = None, port: Port = None) -> None:
    """Run only the API, with its workers behind POSTFIT_REDIS_URL."""
    from postfit.service.api import run_api

    run_api(host=host, port=port)


@app.command()
def worker() -> None:
    """Run only a worker, which takes jobs from POSTFIT_REDIS_URL."""
    from postfit.service.worker import run_redis_worker

    run_redis_worker()


@app.command()
def check_worker() -> None:
    """Exit with 0 if a worker on this host is taking jobs. For a container's health check."""
    from postfit.service.check_worker import require_local_worker

    require_local_worker()


@app.command()
def migrate() -> None:
    """Bring the database's schema up to date. The other commands also do so as they start."""
    from postfit.service.start import load_settings, open_database

    open_database(load_settings()).close()
    typer.echo("The database is up to date.")


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="An earlier backup there is replaced.")]) -> None:
    """Copy everything stored to one file that only you can read. Postfit may be running."""
    from postfit.service.backups import run_backup

    run_backup(file)
    typer.echo(f"The backup is in {file}.")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A backup, of either kind of database.")],
    replace: Annotated[bool, typer.Option("--replace", help="Delete what the database holds now.")] = False,
) -> None:
    """Make the database hold what a backup does. Stop Postfit first."""
    from postfit.service.backups import run_restore

    run_restore(file, replace)
    typer.echo(f"The database now holds what {file} does.")
