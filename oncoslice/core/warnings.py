"""Warnings as data: a message with a stable code and a severity."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

type Severity = Literal["info", "warning"]
"""`info` says what was done or holds for every case, and flags nothing. `warning` calls for a review."""
UNCLASSIFIED = "unclassified"
"""The code of a warning that was stored as plain text."""


class TaskWarning(str):
    """A message for the user. It is a `str`, so scripts can print and search `Result.warnings`.

    Args:
        code: Identifies the kind of warning in snake case, such as `uneven_slice_spacing`.
        message: What happened, with no command-line syntax.
        severity: Whether the result needs a review.
    """

    code: str
    severity: Severity

    def __new__(cls, code: str, message: str, severity: Severity = "warning") -> Self:
        """Create the string, and set its code and severity."""
        warning = super().__new__(cls, message)
        warning.code, warning.severity = code, severity
        return warning

    def __getnewargs__(self) -> tuple[str, str, Severity]:  # type: ignore[override]
        return self.code, str(self), self.severity

    def with_message(self, message: str) -> "TaskWarning":
        """Copy the warning with another text.

        Args:
            message: The new text.

        Returns:
            A warning with the same code and severity.
        """
        return TaskWarning(self.code, message, self.severity)


def to_warning(message: str) -> TaskWarning:
    """Convert a message to a `TaskWarning`.

    Args:
        message: A warning, or plain text as format version 1 stores it.

    Returns:
        `message` if it is a warning, else a warning with the code `unclassified`.
    """
    return message if isinstance(message, TaskWarning) else TaskWarning(UNCLASSIFIED, message)


def serialize_warnings(warnings: Iterable[str]) -> list[dict[str, str]]:
    """Convert warnings to JSON values.

    Args:
        warnings: Warnings or plain text.

    Returns:
        The code, severity and message of each.
    """
    return [{"code": w.code, "severity": w.severity, "message": str(w)} for w in map(to_warning, warnings)]


def deserialize_warnings(messages: Iterable[str], details: Iterable[Mapping[str, Any]]) -> list[TaskWarning]:
    """Restore stored warnings.

    Args:
        messages: The warnings as plain text.
        details: The output of `serialize_warnings`. Empty for files that were written without it.

    Returns:
        A warning for each message. One that `details` lacks is `unclassified`.
    """
    by_message = {item["message"]: TaskWarning(**item) for item in details}
    return [by_message.get(message) or to_warning(message) for message in messages]


def get_review_reasons(warnings: Iterable[str]) -> list[TaskWarning]:
    """Select the warnings that require a review.

    Args:
        warnings: Warnings or plain text.

    Returns:
        The distinct warnings of severity `warning`.
    """
    return [warning for warning in map(to_warning, dict.fromkeys(warnings)) if warning.severity == "warning"]
