"""Charts for report pages, drawn without a display."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import matplotlib.figure

from oncoslice.reports.text import replace_control_characters
from oncoslice.results import Figure

PNG_DPI = 150
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "oncoslice",
    "text.parse_math": False,  # A dollar sign in a case or segment name is not math text.
}


@contextmanager
def open_chart(figures: list[Figure], caption: str, panels: int = 1) -> Iterator[list[Any]]:
    """Create a matplotlib chart, and append it to `figures` when the block ends.

    Args:
        figures: Receives the chart as PNG and SVG.
        caption: The figure's caption.
        panels: The number of subplots. A row has up to three.

    Yields:
        The axes of each subplot.
    """
    columns = min(panels, 3) if panels != 4 else 2
    rows = -(-panels // columns)
    size_inches = (9.6 if panels > 1 else 6, 3.2 * rows)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        canvas = matplotlib.figure.Figure(size_inches, dpi=100, layout="constrained")
        yield [canvas.add_subplot(rows, columns, index + 1) for index in range(panels)]
        png, svg = io.BytesIO(), io.BytesIO()
        canvas.savefig(png, format="png", dpi=PNG_DPI, pil_kwargs={"compress_level": 1})
        canvas.set_layout_engine("none")  # The layout is final, and computing it takes half of the time.
        canvas.savefig(svg, format="svg", metadata={"Date": None})
    text = replace_control_characters(svg.getvalue().decode())
    figures.append(Figure(caption, png.getvalue(), svg=text.encode()))
