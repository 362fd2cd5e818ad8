"""What every plot shares: its style, its place on the page, and its way into the HTML."""

import base64
import io
import warnings
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

INK, MUTED, RULE = "#1c2530", "#66717e", "#d5dae0"
ACCENT, PALE, CONTRAST = "#1f6f8b", "#a9cbd8", "#d1603d"
CHAIN_COLOURS = (ACCENT, CONTRAST, "#d9a62e", "#7a68a6")
FULL_WIDTH, HALF_WIDTH = 9.6, 4.7  # inches

matplotlib.rcParams.update(
    {
        "svg.fonttype": "none",  # the browser sets the text, in any script
        "svg.hashsalt": "postfit",  # the same fit gives the same page
        "text.parse_math": False,  # a $ in a user's name is a dollar sign
        "font.family": "sans-serif",
        "font.sans-serif": ["DejaVu Sans", "Helvetica Neue", "Arial"],
        "font.size": 8.5,
        "text.color": INK,
        "axes.edgecolor": RULE,
        "axes.labelcolor": MUTED,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 8.5,
        "axes.titley": 1.0,  # fixed, which spares measuring every tick
        "axes.formatter.limits": (-4, 6),
        "legend.frameon": False,
        "lines.linewidth": 1.2,
    }
)
matplotlib.rc("xtick", color=RULE, labelcolor=MUTED, labelsize=7.5)
matplotlib.rc("ytick", color=RULE, labelcolor=MUTED, labelsize=7.5)


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    source: str  # a data: address, so that nothing inside the image can act on the page


class Canvas:
    """A figure laid out in inches from its top left. Automatic layout would double the time to draw."""

    def __init__(self, width: float, height: float) -> None:
        self.width, self.height = width, height
        self.figure = Figure((width, height))

    def panel(self, left: float, top: float, width: float, height: float, ticks: int = 5) -> Axes:
        axes = self.figure.add_axes(
            (left / self.width, 1 - (top + height) / self.height, width / self.width, height / self.height)
        )
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
        return axes

    def finish(self, title: str, caption: str) -> Plot:
        image = io.BytesIO()
        with warnings.catch_warnings():
            # Matplotlib only measures the text, so the glyphs that its font lacks do not matter.
            warnings.filterwarnings("ignore", message="Glyph|Matplotlib currently does not support")
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            self.figure.savefig(image, format="svg", metadata=metadata, transparent=True)
        return Plot(
            title, caption, f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
        )


def half_page() -> tuple[Canvas, Axes]:
    canvas = Canvas(HALF_WIDTH, 3.3)
    return canvas, canvas.panel(0.75, 0.2, HALF_WIDTH - 0.9, 2.6)


def label(name: str, longest: int = 32) -> str:
    """A user's text, fit for a plot. Names often differ only at the end, so the middle is what goes."""
    text = "".join(character if character.isprintable() else " " for character in name)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
