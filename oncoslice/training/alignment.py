"""Registration and skull stripping of training cases, as a task applies them before inference."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oncoslice.core.filesystem import write_atomically
from oncoslice.core.progress import Progress
from oncoslice.core.warnings import TaskWarning, to_warning
from oncoslice.datasets.cases import Case, canonicalize_name
from oncoslice.imaging.io.write import write_image
from oncoslice.inference.head_preparation import prepare_head_scans
from oncoslice.inference.options import InferenceOptions
from oncoslice.models.card import Input
from oncoslice.models.requirements import BrainRequirements
from oncoslice.training.dataset_validation import CaseStatistics, collect_cases, inspect_case
from oncoslice.training.inputs import Images, get_name_on_disk, read_inputs

WARNINGS_FILE = "warnings.txt"
"""Has a line per warning: the code, severity and message separated by tabs, or only the message."""


@dataclass(frozen=True)
class Aligner:
    """A task's preparation of one case.

    Attributes:
        task: The task of the trained model. With None, it is inferred from the inputs and labels.
        align: Takes a case's files, the inputs and a list for warnings, and returns an image per input.
            All keys are the data set's names.
        derived_masks: The mask inputs that `align` computes, such as the brain.
    """

    task: str | None
    align: Callable[[dict[str, Path], dict[str, Input], list[TaskWarning]], Images]
    derived_masks: tuple[str, ...]


def create_head_aligner(requirements: BrainRequirements, options: InferenceOptions) -> Aligner:
    """Create the aligner that prepares each case as `oncoslice segment` does for a model.

    Args:
        requirements: The requirements of the model that is fine-tuned.
        options: The options for brain extraction.

    Returns:
        An aligner for no particular task.
    """

    def align(files: dict[str, Path], inputs: dict[str, Input], warnings: list[TaskWarning]) -> Images:
        items = list(inputs.values())
        has_brain_mask = any(item.name == requirements.brain_input for item in items)
        applicable = requirements if has_brain_mask else replace(requirements, brain_input=None)
        case = Case("the case", {canonicalize_name(name): path for name, path in files.items()})
        images = prepare_head_scans(
            applicable, items, read_inputs(case, inputs, []), options, warnings
        ).images
        return {name: images[item.name] for name, item in inputs.items()}

    return Aligner(None, align, ())


def align_cases(
    cases: Sequence[CaseStatistics],
    inputs: dict[str, Input],
    aligner: Aligner,
    directory: Path,
    skip_faulty: bool,
    warnings: list[TaskWarning],
    progress: Progress,
) -> list[CaseStatistics]:
    """Align the cases that an interrupted run has not aligned yet.

    Args:
        cases: The validated cases.
        inputs: The model's inputs, by their names in the data set.
        aligner: Aligns one case.
        directory: Receives a subdirectory of scans per case.
        skip_faulty: Whether to omit the cases that fail.
        warnings: Receives the aligner's warnings, prefixed with the case name.
        progress: Receives the progress.

    Returns:
        The cases with their aligned scans.

    Raises:
        InputError: A case fails and `skip_faulty` is false, or all fail.
    """
    digests = {c.case.name: [scan.digest for scan in c.scans.values()] for c in cases}

    def align_case(case: Case, case_warnings: list[TaskWarning]) -> CaseStatistics:
        key = ascii((get_name_on_disk(case), digests[case.name], [*inputs]))
        case_directory = directory / hashlib.sha256(key.encode()).hexdigest()[:16]
        if not case_directory.exists():
            files = {name: path for name in inputs if (path := case.get_image_path(name))}
            new_warnings: list[TaskWarning] = []
            images = aligner.align(files, inputs, new_warnings)
            with write_atomically(case_directory) as staging:
                for index, name in enumerate(inputs):
                    write_image(images[name], staging / f"{index}.nrrd")
                lines = (f"{w.code}\t{w.severity}\t{w}" for w in map(to_warning, new_warnings))
                (staging / WARNINGS_FILE).write_text("\n".join(lines), encoding="utf-8")
        for line in (case_directory / WARNINGS_FILE).read_text(encoding="utf-8").splitlines():
            fields: list[Any] = line.split("\t", 2)
            warning = TaskWarning(fields[0], fields[2], fields[1]) if fields[2:] else to_warning(line)
            case_warnings.append(warning.with_message(f"{case.name}: {warning}"))
        paths = {canonicalize_name(name): case_directory / f"{i}.nrrd" for i, name in enumerate(inputs)}
        return inspect_case(replace(case, images=paths), inputs, [])

    aligning = Progress(lambda event: progress(event.fraction, "Aligning the scans"))
    return collect_cases(align_case, [c.case for c in cases], skip_faulty, warnings, aligning, parallel=False)
