"""The examples and the tutorial run against a real service, and find what they say they find."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def environment(service_url, monkeypatch, tmp_path):
    monkeypatch.setenv("POSTFIT_URL", service_url)
    monkeypatch.chdir(tmp_path)


def test_shrinkage_predicts_the_diabetes_data_best():
    found = runpy.run_path(ROOT / "examples" / "compare_priors.py")
    ranked = [model.name for model in found["comparison"].models]
    assert all(fit.converged for fit in found["fits"].values())
    assert set(ranked[:3]) == {"ridge", "lasso", "horseshoe"}
    assert found["scores"]["lasso"]["test_rmse"] < found["scores"]["g"]["test_rmse"]
    assert all(0.85 < scores["coverage"] <= 1 for scores in found["scores"].values())


def test_the_model_that_made_the_school_data_wins():
    found = runpy.run_path(ROOT / "examples" / "pooled_or_hierarchical.py")
    ranked = [model.name for model in found["comparison"].models]
    assert ranked == ["means and variances", "school means", "pooled"]
    largest, smallest, new = found["expected"].sd
    assert largest < smallest < new


def test_the_tutorial_runs_from_top_to_bottom(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL)
    script = tmp_path / "tutorial.py"
    script.write_text("\n".join(blocks))
    found = runpy.run_path(script)
    assert found["comparison"].models[-1].name == "pooled"
    assert "The fit converged" in (tmp_path / "schools.html").read_text()
