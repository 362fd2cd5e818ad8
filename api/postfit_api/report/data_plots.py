"""Plots that set the model beside the data."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from postfit_api.report.canvas import ACCENT, CONTRAST, INK, MUTED, PALE, Plot, half_page, label
from postfit_api.report.smoothing import densities
from postfit_engine.arrays import Floats, Ints

MOST_POINTS = 1500
MOST_GROUPS = 150
MOST_BARS = 30


@dataclass(frozen=True)
class GroupMeans:
    """The response's average in each group, as observed and as fitted."""

    grouping: str
    observed: Floats
    fitted: Floats
    sizes: Floats


def predictive_check(response: str, observed: Floats, replicated: Floats, discrete: bool) -> Plot:
    canvas, axes = half_page()
    # A heavy-tailed model makes a few values so far out that the rest would be one spike.
    low, high = np.quantile(replicated, [0.002, 0.998], method="nearest")
    low, high = min(low, observed.min()), max(high, observed.max())
    if discrete:
        _compare_counts(axes, observed, replicated, int(low), int(high))
    else:
        grid, curves = densities(replicated, low, high)
        axes.add_collection(
            LineCollection(
                [np.column_stack([grid, curve]) for curve in curves],
                colors=PALE,
                linewidths=0.6,
                label="simulated",
            )
        )
        axes.plot(
            grid, densities(observed[None], low, high)[1][0], color=INK, linewidth=1.8, label="observed"
        )
        axes.set(yticks=[], ylabel="density", ylim=(0, None))
    axes.set_xlabel(label(response, 50))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2, borderaxespad=0)
    return canvas.finish(
        "Predictive check",
        f"The data beside {len(replicated)} data sets simulated from the fit. "
        "Where the data stands apart from them, the model misses something.",
    )


def _compare_counts(axes: Axes, observed: Floats, replicated: Floats, low: int, high: int) -> None:
    step = (high - low) // MOST_BARS + 1
    edges = float(low) - 0.5 + float(step) * np.arange((high - low) // step + 2)
    centres = edges[:-1] + step / 2
    counts = np.array([np.histogram(row, edges)[0] for row in replicated])
    lower, median, upper = np.quantile(counts, [0.05, 0.5, 0.95], axis=0)
    axes.bar(centres, np.histogram(observed, edges)[0], 0.85 * step, color=PALE, label="observed")
    spread = [median - lower, upper - median]
    axes.errorbar(centres, median, spread, fmt="o", color=INK, markersize=3, label="simulated, 90% range")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set_ylabel("rows")


def observed_against_fitted(response: str, observed: Floats, fitted: Floats, binary: bool) -> Plot:
    canvas, axes = half_page()
    if binary:
        # Zeros and ones make two stripes that say little, so rows with like probabilities are pooled.
        bins = np.array_split(np.argsort(fitted), int(np.clip(len(fitted) // 15, 1, 20)))
        x, y, sizes = np.array([(fitted[rows].mean(), observed[rows].mean(), len(rows)) for rows in bins]).T
        axes.errorbar(
            x, y, 2 * np.sqrt(x * (1 - x) / sizes), fmt="o", color=ACCENT, ecolor=PALE, markersize=4
        )
        caption = (
            "Rows are pooled by fitted probability. Each bar, two standard errors, should reach the line."
        )
    else:
        rows = _spread(np.argsort(fitted), MOST_POINTS)
        x, y = fitted[rows], observed[rows]
        alpha = float(np.clip(10 / np.sqrt(len(rows)), 0.3, 0.85))
        axes.plot(x, y, "o", color=ACCENT, markersize=3.5, markeredgewidth=0, alpha=alpha)
        caption = "Points should scatter evenly about the line."
        if len(rows) < len(fitted):
            caption += f" {len(rows):,} of the {len(fitted):,} rows are shown."
    axes.axline((x[0], x[0]), slope=1, color=MUTED, linewidth=0.8, linestyle="--")
    axes.set(xlabel="fitted", ylabel=f"observed {label(response)}")
    return canvas.finish("Observed against fitted", caption)


def shrinkage(response: str, means: GroupMeans) -> Plot:
    canvas, axes = half_page()
    shown = _spread(np.argsort(means.observed), MOST_GROUPS)
    shown = shown[np.argsort(-means.sizes[shown], kind="stable")]
    observed, fitted, sizes = means.observed[shown], means.fitted[shown], np.log(means.sizes[shown])
    smallness = (sizes.max() - sizes) / (np.ptp(sizes) or 1)
    colours = LinearSegmentedColormap.from_list("size", [ACCENT, PALE, CONTRAST])(smallness)
    lines = [[(0, own), (1, pooled)] for own, pooled in zip(observed, fitted, strict=True)]
    axes.add_collection(LineCollection(lines, colors=colours, linewidths=0.8, alpha=0.8))
    axes.scatter(np.repeat([0, 1], len(shown)), np.r_[observed, fitted], s=9, c=np.r_[colours, colours])
    axes.set_xticks([0, 1], ["the group's own mean", "the model's estimate"])
    axes.set(xlim=(-0.25, 1.25), ylabel=label(response))
    caption = "The model draws each group towards the others, and furthest where it has little data."
    if np.ptp(sizes):
        caption += " The smallest groups are orange, and the largest blue."
    if len(shown) < len(means.sizes):
        caption += f" {len(shown)} of the {len(means.sizes):,} groups are shown."
    return canvas.finish(f"Shrinkage by {means.grouping}", caption)


def group_effects(name: str, median: Floats, lower: Floats, upper: Floats, levels: tuple[str, ...]) -> Plot:
    canvas, axes = half_page()
    order = np.argsort(median)
    ranks = _spread(np.arange(len(order)), MOST_GROUPS)
    shown = order[ranks]
    axes.vlines(ranks + 1, lower[shown], upper[shown], color=PALE, linewidth=1.3)
    axes.plot(ranks + 1, median[shown], "o", color=ACCENT, markersize=3)
    if len(levels) <= 20:
        axes.set_xticks(ranks + 1, [label(levels[at], 8) for at in shown], rotation=45, ha="right")
    else:
        axes.set_xlabel("groups, in order")
    caption = (
        f"Each group's median and 95% interval. Group “{label(levels[order[0]])}” is lowest, "
        f"and “{label(levels[order[-1]])}” highest."
    )
    return canvas.finish(name, caption)


def _spread(ordered: Ints, most: int) -> Ints:
    """At most `most` of them, evenly from the first to the last."""
    return ordered.take(np.linspace(0, len(ordered) - 1, min(most, len(ordered))).round().astype(np.int64))
