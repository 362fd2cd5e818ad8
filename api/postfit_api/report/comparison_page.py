"""The page about a comparison of fits."""

from collections import Counter

import numpy as np

from postfit_api.report.canvas import ACCENT, PALE, Plot, label
from postfit_api.report.numbers import fixed
from postfit_api.report.pages import render
from postfit_api.report.parameter_plots import interval_rows
from postfit_engine.results.analyses import Comparison


def comparison_page(comparison_id: str, comparison: Comparison) -> str:
    titles = [model.name or model.formula for model in comparison.models]
    # Fits that differ only in their priors have the same formula, so their ids tell them apart.
    repeats = Counter(map(label, titles))
    titles = [
        f"{title} ({model.fit_id[-6:]})" if repeats[label(title)] > 1 else title
        for title, model in zip(titles, comparison.models, strict=True)
    ]
    return render(
        "comparison.html",
        comparison_id=comparison_id,
        comparison=comparison,
        rows=list(zip(titles, comparison.models, strict=True)),
        differences=_differences(titles, comparison),
    )


def _differences(titles: list[str], comparison: Comparison) -> Plot:
    models = comparison.models
    notes = ["best", *(f"{fixed(model.elpd_diff)} ± {fixed(model.elpd_diff_se)}" for model in models[1:])]
    canvas, axes = interval_rows(titles, notes)
    difference, error = np.array([(model.elpd_diff, model.elpd_diff_se) for model in models], float).T
    rows = np.arange(len(models))
    axes.hlines(rows, difference - 2 * error, difference + 2 * error, color=PALE, linewidth=1.4)
    axes.hlines(rows, difference - error, difference + error, color=ACCENT, linewidth=4.5)
    axes.scatter(difference, rows, s=22, facecolor="white", edgecolor=ACCENT, zorder=3)
    axes.set_xlabel("leave-one-out log predictive density, less the best model's")
    caption = (
        "With one and two standard errors. A model whose bar reaches zero may predict as well as the best."
    )
    return canvas.finish("Distance from the best", caption)
