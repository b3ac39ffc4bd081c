"""Axis orientation codes. The command line's help imports this module, so it must stay fast to import."""

import itertools

AUTO, STORED = "auto", "stored"
AXIS_LETTERS = ("LR", "PA", "SI")
AXIS_CODES = tuple(
    "".join(code) for axes in itertools.permutations(AXIS_LETTERS) for code in itertools.product(*axes)
)
"""The 48 codes. Each letter is the direction in which an index axis increases, as in nibabel."""
ORIENTATIONS = (STORED, *AXIS_CODES)


def parse_orientation(text: str) -> str:
    """Normalize the letter case of an orientation. The caller validates the result.

    Args:
        text: The orientation as entered.

    Returns:
        `text` in uppercase if it is an axis code, otherwise in lowercase.
    """
    return text.upper() if text.upper() in AXIS_CODES else text.lower()
