"""Plots of parameters and of the chains that drew them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from postfit_api.report.canvas import (
    ACCENT,
    CHAIN_COLOURS,
    FULL_WIDTH,
    MUTED,
    PALE,
    RULE,
    Canvas,
    Plot,
    label,
)
from postfit_api.report.numbers import precise
from postfit_api.report.smoothing import densities
from postfit_engine.arrays import Floats
from postfit_engine.results.base import Estimate
from postfit_engine.results.fit import ParameterDiagnostics

TRACE_POINTS = 250
# Past this ratio of the widest interval to a typical one, a shared axis shrinks most to a dot.
UNLIKE_SCALES = 15


def interval_rows(names: Sequence[str], notes: Sequence[str]) -> tuple[Canvas, Axes]:
    """An axis with a line for each name, from the top down, and a note at the right of each."""
    height = 0.25 * len(names) + 0.1
    left = 0.3 + 0.075 * max(len(label(name)) for name in names)
    right = 0.3 + 0.075 * max(map(len, notes))
    canvas = Canvas(FULL_WIDTH, height + 0.6)
    axes = canvas.panel(left, 0.1, max(FULL_WIDTH - left - right, 2), height, ticks=7)
    across = axes.get_yaxis_transform()
    for row, (name, note) in enumerate(zip(names, notes, strict=True)):
        axes.text(-0.015, row, label(name), transform=across, ha="right", va="center")
        axes.text(1.015, row, note, transform=across, va="center", color=MUTED)
    axes.hlines(range(len(names)), 0, 1, transform=across, color=RULE, linewidth=0.4, zorder=0)
    axes.axvline(0, color=MUTED, linewidth=0.8, linestyle="--")
    axes.set(yticks=[], ylim=(len(names) - 0.4, -0.6))
    axes.spines["left"].set_visible(False)
    return canvas, axes


def forest(estimates: Sequence[Estimate], draws: Floats, caption: str) -> Plot:
    notes = [
        f"{precise(e.median, e.sd)}  [{precise(e.lower, e.sd)}, {precise(e.upper, e.sd)}]" for e in estimates
    ]
    canvas, axes = interval_rows([estimate.name for estimate in estimates], notes)
    flat = draws.reshape(len(draws), -1)
    quantiles = np.quantile(flat, [0.025, 0.25, 0.5, 0.75, 0.975], axis=1)
    widths = quantiles[-1] - quantiles[0]
    if widths.min() > 0 and widths.max() > UNLIKE_SCALES * np.quantile(widths, 0.25):
        quantiles /= flat.std(axis=1)
        axes.set_xlabel("posterior standard deviations from zero, as the coefficients' units differ widely")
    lower, first, median, third, upper = quantiles
    rows = np.arange(len(estimates))
    colours = [ACCENT if clear else PALE for clear in (lower > 0) | (upper < 0)]
    axes.hlines(rows, lower, upper, colors=colours, linewidth=1.4)
    axes.hlines(rows, first, third, colors=colours, linewidth=4.5)
    axes.scatter(median, rows, s=14, facecolor="white", edgecolor=colours, zorder=3)
    return canvas.finish("Forest plot", caption)


def chains(names: Sequence[str], draws: Floats, caption: str) -> Plot:
    """A density and a trace for each parameter, which share their axis of values."""
    canvas = Canvas(FULL_WIDTH, 1.15 * ((len(names) + 1) // 2) + 0.25)
    kept = np.unique(np.linspace(0, draws.shape[2] - 1, TRACE_POINTS).astype(int))
    for number, (name, values) in enumerate(zip(names, draws, strict=True)):
        row, column = divmod(number, 2)
        axes = canvas.panel(0.7 + column * FULL_WIDTH / 2, 0.25 + 1.15 * row, 4.0, 0.8, ticks=3)
        traces = [np.column_stack([kept / kept[-1], chain[kept]]) for chain in values]
        grid, heights = densities(values, float(values.min()), float(values.max()))
        curves = [np.column_stack([1.03 + 0.25 * height / heights.max(), grid]) for height in heights]
        axes.add_collection(LineCollection(traces, colors=CHAIN_COLOURS, linewidths=0.5, alpha=0.7))
        axes.add_collection(LineCollection(curves, colors=CHAIN_COLOURS, linewidths=0.9))
        axes.autoscale_view()
        axes.set(xticks=[], xlim=(0, 1.3))
        axes.set_title(label(name, 40), loc="right", pad=3, fontweight="bold")
        axes.spines["bottom"].set_visible(False)
    return canvas.finish("Traces and densities", caption)


def autocorrelations(parameters: Sequence[ParameterDiagnostics]) -> Plot:
    across = 4
    width = (FULL_WIDTH - 0.4) / across
    canvas = Canvas(FULL_WIDTH, 1.1 * -(-len(parameters) // across) + 0.2)
    for number, parameter in enumerate(parameters):
        row, column = divmod(number, across)
        axes = canvas.panel(0.4 + column * width, 0.25 + 1.1 * row, width - 0.25, 0.65, ticks=3)
        values = np.array(parameter.autocorrelation, dtype=float)
        axes.vlines(np.arange(len(values)), 0, np.nan_to_num(values), color=ACCENT, linewidth=1.6)
        axes.set(ylim=(np.nanmin([-0.15, *values]), 1), yticks=[] if column else [0, 1])
        axes.set_title(label(parameter.name, 24), loc="right", pad=3, fontweight="bold")
    caption = "By lag, averaged over chains. The sooner the bars fall to zero, the more each draw is worth."
    return canvas.finish("Autocorrelations", caption)
