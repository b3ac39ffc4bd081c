"""Every task. This module and the requests that it imports load no numerical library."""

from typing import Any

from oncoslice.adaptation.request import ADAPT, ADAPTATION
from oncoslice.blur.request import BLUR, BLUR_TRAIN
from oncoslice.core.errors import InputError
from oncoslice.core.task_spec import TaskSpec
from oncoslice.evaluation.request import COMPARE, EVALUATE
from oncoslice.glioma.request import GLIOMA, TRAIN
from oncoslice.headneck.comparison_request import COMPARE_NETWORKS
from oncoslice.headneck.request import HEADNECK
from oncoslice.inference.request import SEGMENT

TASKS: dict[str, TaskSpec[Any]] = {
    spec.name: spec
    for spec in (
        *(GLIOMA, ADAPTATION, BLUR, HEADNECK, SEGMENT),
        *(TRAIN, ADAPT, BLUR_TRAIN, EVALUATE, COMPARE, COMPARE_NETWORKS),
    )
}


def list_cohort_tasks() -> dict[str, TaskSpec[Any]]:
    """Return the tasks that have a command for one case, by name."""
    return {name: spec for name, spec in TASKS.items() if spec.inputs and spec.command is None}


def get_cohort_task(name: str) -> TaskSpec[Any]:
    """Return the task that a cohort runs for the task `name`.

    Args:
        name: The name of a task or of its command.

    Returns:
        The task's specification.

    Raises:
        InputError: No such task can run as a cohort.
    """
    tasks = list_cohort_tasks()
    command = (name in TASKS and TASKS[name].command) or name
    if command not in tasks:
        raise InputError(f"A cohort runs one of {', '.join(tasks)}, and not '{name}'.")
    return tasks[command]
