"""Renders a result as one HTML page without scripts or outside resources."""

import base64
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oncoslice.reports.text import format_cell, format_heading, format_rows, get_headings


@dataclass(frozen=True)
class Page:
    """A template of this package, with the values that it needs besides those of every page."""

    template: str = "page.html"
    values: Mapping[str, Any] = field(default_factory=dict)

    def write(self, path: Path, **values: Any) -> None:
        """Render the page.

        Args:
            path: The output file.
            **values: The result, and the other values of every page.
        """
        with path.open("w", encoding="utf-8", errors="replace") as file:
            file.writelines(_load_environment().get_template(self.template).generate(self.values, **values))


@functools.cache
def _load_environment() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("oncoslice.reports", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters.update(
        display=format_cell,
        heading=format_heading,
        headings=get_headings,
        rows=format_rows,
        base64=lambda data: base64.b64encode(data).decode(),
        css=lambda color: "#" + "".join(f"{round(255 * c):02x}" for c in color),
    )
    return environment
