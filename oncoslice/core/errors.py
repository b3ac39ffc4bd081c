"""Exceptions that are shown to the user as one message, without a traceback."""

import errno


class OncoSliceError(Exception):
    """A failure whose message names the cause and, where there is one, the remedy."""


class InputError(OncoSliceError):
    """A file, node or setting cannot be used."""


class ModelError(OncoSliceError):
    """A model is missing, corrupt or of an unsupported type."""


class CancelledError(OncoSliceError):
    """The user stopped the run."""

    def __init__(self, message: str = "The run was cancelled.") -> None:
        super().__init__(message)


def describe_error(error: BaseException) -> str:
    """Describe an error to the user.

    Args:
        error: Any exception.

    Returns:
        The unredacted message for the command line, a panel or a table.
    """
    if isinstance(error, OncoSliceError):
        return str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory for this run. Close other programs or crop the images."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "No space is left on the disk. Free some, or choose another folder."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"Unexpected {type(error).__name__}: {error}"
