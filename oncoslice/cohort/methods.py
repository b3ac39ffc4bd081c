"""The methods paragraph of a cohort, from what its cases' reports record."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from oncoslice.cohort.columns import describe_measurement
from oncoslice.cohort.table import CaseRow
from oncoslice.core.task_spec import TaskSpec
from oncoslice.reports.text import format_cell, format_heading

CITATION = (
    "OncoSlice contributors. OncoSlice: a 3D Slicer extension and command line for cancer imaging research."
)
MAX_SETTING_VALUES = 3


def describe_methods(spec: TaskSpec[Any], rows: list[CaseRow]) -> tuple[str, list[str]]:
    """Describe how a cohort was analyzed.

    Args:
        spec: The cohort's task.
        rows: All cases.

    Returns:
        The paragraph, which is empty if no case counts in the summaries, and its numbered references.
    """
    if not (reports := [row.report for row in rows if row.is_included]):
        return "", []
    references: dict[str, int] = {}

    def cite(text: str, citations: Iterable[str], count: int = len(reports)) -> str:
        numbers = [str(references.setdefault(item, len(references) + 1)) for item in citations if item]
        subset = f" ({count} of {len(reports)} cases)" * (count < len(reports))
        return text.rstrip(".") + subset + f" [{', '.join(numbers)}]" * bool(numbers) + "."

    versions = " and ".join(sorted({report["version"] for report in reports}))
    libraries = sorted({" ".join(item) for report in reports for item in (report["libraries"] or {}).items()})
    software = f"OncoSlice {versions}" + f" ({', '.join(libraries)})" * bool(libraries)
    sentences = [cite(f"Images were analyzed with {software}", [CITATION])]
    models = [report["model"] for report in reports if report["model"]]
    for name, count in Counter(model["name"] for model in models).items():
        model = next(model for model in models if model["name"] == name)
        text = f"The model was {name}" + f" (“{model.get('title')}”)" * (model.get("title", name) != name)
        sentences.append(cite(text, [model.get("credit")], count))
        sentences.append(f"Its validation data: {model.get('validated_on', 'not stated').rstrip('.')}.")
    for method in spec.methods:
        if count := sum(bool(method.applies(report)) for report in reports):
            sentences.append(cite(method.text, method.citations, count))
    if settings := "; ".join(_describe_settings(spec, reports)):
        sentences.append(f"Settings were {settings}.")
    stratum = describe_measurement(spec, spec.stratify_by).label.lower() if spec.stratify_by else ""
    sentences += [
        _describe_review(rows),
        "Measurements are given as median [lower quartile, upper quartile] or as counts"
        + f", separately for each {stratum}" * bool(stratum)
        + ".",
    ]
    return " ".join(sentences), [f"[{number}] {text}" for text, number in references.items()]


def _describe_settings(spec: TaskSpec[Any], reports: list[dict[str, Any]]) -> Iterator[str]:
    """Yield each scalar setting with its values. Coordinates and other structures belong to one case."""
    counts: dict[str, Counter[str]] = {}
    for report in reports:
        for key, value in report["settings"].items():
            if isinstance(value, str | int | float) and key not in spec.case_settings:
                text = f"{value:g}" if isinstance(value, float) else format_cell(value)
                counts.setdefault(key, Counter())[text] += 1
    for key, values in counts.items():
        texts = [text + f" (n={count})" * (count < len(reports)) for text, count in values.items()]
        label = spec.options[key].label if key in spec.options else format_heading(key)
        yield f"{label}: {', '.join(texts) if len(texts) <= MAX_SETTING_VALUES else 'set for each case'}"


def _describe_review(rows: list[CaseRow]) -> str:
    states = Counter(row.state for row in rows)
    included_count = sum(row.is_included for row in rows)
    counts = {
        "could not be processed": states["failed"],
        "rejected on review": states["rejected"],
        "not outlined": len(rows) - included_count - states["failed"] - states["rejected"],
    }
    excluded = [f"{count} {reason}" for reason, count in counts.items() if count]
    text = f"Of {len(rows)} cases, {included_count} {'was' if included_count == 1 else 'were'} included"
    text += f" ({', '.join(excluded)})" * bool(excluded)
    if not (reviewed_count := states["accepted"] + states["corrected"]):
        return f"{text}; none of these was reviewed."
    return f"{text}; a reviewer checked {reviewed_count} of these and corrected {states['corrected']}."
