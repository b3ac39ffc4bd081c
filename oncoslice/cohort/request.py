"""The request that the command line, the panels and scripts use to run a cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import require_path
from oncoslice.core.output_directory import check_writable
from oncoslice.core.progress import SILENT, Progress
from oncoslice.datasets.files import COHORT, REPORT
from oncoslice.imaging.io.export_formats import EXPORT_FORMATS
from oncoslice.registry import get_cohort_task
from oncoslice.results import Request, Result

if TYPE_CHECKING:
    from oncoslice.cohort.plan import CohortPlan
    from oncoslice.cohort.user_columns import UserColumns


@dataclass(frozen=True)
class CohortRequest(Request):
    """A task to run on many cases. Unlike other requests, it writes its results itself, case by case."""

    task: str
    """A task's name, such as "glioma"."""
    cases: str | Path
    """A directory of cases, a DICOM export, or a case list."""
    output: str | Path
    options: Mapping[str, Any] = field(default_factory=dict)
    """The task's options, such as `{"stage": "preop"}`."""
    take: Mapping[str, str] = field(default_factory=dict)
    """The series filter by input name: words of a description or file name, a series number, or "none"."""
    export: Sequence[str] = ()
    identifiers: bool = False
    """Whether case names and paths may show patient identifiers."""
    scheduler: str | None = None
    plan_only: bool = False
    columns: str | Sequence[str] = ()
    """The headings of the case list's columns to copy into the tables."""
    group_by: str | Sequence[str] = ()
    """The case-list columns or measurements by which the summaries are grouped."""

    @property
    def directory(self) -> Path:
        """The absolute path of `output`."""
        return require_path(self.output, "the output").absolute()

    @property
    def source(self) -> Path:
        """The absolute path of `cases`."""
        return require_path(self.cases, "the cases").absolute()

    def run(self, progress: Progress = SILENT) -> Result:
        """Build the plan and, unless `plan_only` is set, execute it.

        Args:
            progress: Receives progress events.

        Returns:
            The cohort's summary or, with `plan_only`, the plan's table and warnings.
        """
        plan = self.build_plan(progress)
        if not self.plan_only:
            return self.execute_plan(plan, progress)
        tables = {"plan": plan.to_table()}
        warnings = [w.with_message(f"{case.name}: {w}") for case in plan.cases for w in case.warnings]
        return Result("Plan", plan.summary, tables=tables, warnings=plan.warnings + warnings)

    def build_plan(self, progress: Progress = SILENT) -> "CohortPlan":
        """Find the cases and select their inputs. Nothing is written.

        Args:
            progress: Called during the search, so that it can be cancelled.

        Returns:
            The plan.

        Raises:
            InputError: An argument is invalid, there are no cases, or the output directory cannot be used.
        """
        from oncoslice.cohort.plan import make_plan
        from oncoslice.cohort.task import CohortTask

        spec, source = get_cohort_task(self.task), self.source
        if unknown := {*self.export} - {*EXPORT_FORMATS}:
            raise InputError(f"Invalid export '{min(unknown)}': expected one of {', '.join(EXPORT_FORMATS)}.")
        if source.exists() and self.directory.exists() and source.samefile(self.directory):
            raise InputError("The results need a folder of their own, apart from the cases.")
        if (self.directory / REPORT).exists() and not (self.directory / COHORT).is_dir():
            raise InputError(f"{self.output} holds another result. Choose another folder.")
        check_writable(self.directory)
        task = CohortTask(spec, self.options)
        plan = make_plan(task, source, self.directory, self.take, self.identifiers, progress, self.export)
        self._read_user_columns()
        # Later searches skip a cohort's directory, and so would skip the scans in it.
        is_inside = (path.is_relative_to(self.directory) for path in plan.iter_input_files())
        if self.directory.is_relative_to(source) and any(is_inside):
            raise InputError("The output folder holds scans of the cases. Choose a folder of its own.")
        return plan

    def execute_plan(self, plan: "CohortPlan", progress: Progress = SILENT) -> Result:
        """Run the cases of a plan that are not up to date.

        Args:
            plan: The plan from `build_plan`.
            progress: Receives progress events.

        Returns:
            The cohort's summary.
        """
        from oncoslice.cohort.runner import run_plan

        return run_plan(plan, self._read_user_columns(), self.scheduler, progress)

    def _read_user_columns(self) -> "UserColumns":
        from oncoslice.cohort.user_columns import read_user_columns

        return read_user_columns(get_cohort_task(self.task), self.source, self.columns, self.group_by)
