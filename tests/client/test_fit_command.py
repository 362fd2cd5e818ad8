"""`postfit fit`, by itself and on a service."""

import json

import pytest
from typer.testing import CliRunner

from postfit.cli import app

CSV = "y;[red]x\x1b;g\n" + "".join(f"{2 * i + i % 3},5;{i};{'abcd'[i % 4]}\n" for i in range(24))
FORMULA = "y ~ `[red]x\x1b` + (1 | g)"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("POSTFIT_URL", raising=False)
    (tmp_path / "data.csv").write_text(CSV)
    return lambda *arguments, **options: CliRunner().invoke(app, ["fit", *arguments], **options)


@pytest.fixture(params=["here", "on a service"])
def where(request):
    return [] if request.param == "here" else ["--url", request.getfixturevalue("service_url")]


def test_it_gives_the_same_answer_here_and_on_a_service(run, service_url):
    arguments = [FORMULA, "--json", "--groups", "--seed", "1", "--prior", "ridge"]
    here = json.loads(run("-", *arguments, input=CSV).stdout)
    there = json.loads(run("data.csv", *arguments, "--url", service_url).stdout)
    assert here["summary"] == there["summary"]
    assert here["result"]["criteria"] == there["result"]["criteria"]
    assert here["request"]["priors"]["coefficients"]["type"] == "ridge"


def test_it_prints_a_table_and_writes_a_report(run, where, tmp_path):
    done = run("data.csv", FORMULA, "--report", "out.html", *where)
    assert done.exit_code == 0, done.output
    [row] = [line.split() for line in done.stdout.splitlines() if line.strip().startswith("[red]x\\x1b")]
    assert float(row[1]) == pytest.approx(2, abs=0.05)
    assert "\x1b" not in done.stdout
    assert "sd(Intercept|g)" in (tmp_path / "out.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["data.csv", "y ~ gg"], 1, "Did you mean g?"),
        (["data.csv", "y ~ g", "--draws", "1"], 1, "draws"),
        (["data.csv", "y ~ g", "--read", "decimal=point"], 1, "'0,5'"),
        (["data.csv", "y ~ g", "--read", "sheat=1"], 1, "sheat"),
        (["absent.csv", "y ~ g"], 1, "absent.csv"),
        (["data.csv", "y ~ g", "--report", "data.csv"], 2, "overwrite"),
        (["data.csv", "y ~ g", "--chains", "2", "--draws", "10"], 3, "Not converged"),
    ],
)
def test_trouble_gets_a_message_and_an_exit_status(run, where, arguments, status, words):
    done = run(*arguments, *where)
    assert (done.exit_code, type(done.exception)) == (status, SystemExit)
    assert words in done.output
