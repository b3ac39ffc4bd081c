"""Conversion of the engine's text for a panel: translation, and removal of command-line syntax."""

import re
from typing import Any

from oncoslice.core.task_spec import Parameter, TaskSpec
from oncoslice.registry import TASKS
from oncoslice.scene.application import tr as _
from oncoslice.scene.application import translate

SPEC_CONTEXT = "OncoSlice.Parameters"
"""The translation context of the labels, help and choices that requests declare."""
UNITS = {"MM": "mm", "ML": "mL"}
"""The unit for each `Parameter.metavar` that is one."""


def translate_declared(text: str) -> str:
    """Translate a label, help text or choice of a `Parameter`.

    Args:
        text: The declared English text.

    Returns:
        The text in the application's language.
    """
    return str(translate(SPEC_CONTEXT, text))


def get_caption(parameter: Parameter) -> str:
    """Return the caption of a parameter's control.

    Args:
        parameter: The parameter.

    Returns:
        The translated label, with the unit if the parameter has one.
    """
    label, unit = translate_declared(parameter.label), UNITS.get(parameter.metavar or "")
    return f"{label} ({unit})" if unit and "(" not in label else label


def replace_command_syntax(text: str, *specs: TaskSpec[Any]) -> str:
    """Replace the commands and flags in a message by the corresponding controls.

    Args:
        text: The message.
        *specs: The tasks whose captions take precedence for a flag that several tasks have.

    Returns:
        The message, with the captions in double quotes.
    """
    replacements = {
        r"oncoslice models install \S+( --input [\w=]+)+": _("see Models in the manual"),
        r"(Run: )?`?oncoslice models install (?P<name>[^\s`)]*[\w/])`?": _('choose "{name}" under Model'),
        r"`oncoslice (?P<name>\w+)`": _("the command-line tool's {name} task"),
        r"\(--take (?P<name>[^)]*)\)": "({name})",
        r"(?<= )--sha256(?= )": _('"SHA-256" (under Details) set to'),
        r"(?<= )--take(?= )": '"{}"'.format(_("Series filter")),
    }
    for pattern, template in replacements.items() if "--" in text or "oncoslice " in text else ():
        text = re.sub(pattern, lambda match: template.format(**match.groupdict()), text)  # noqa: B023
    for spec in (*specs, *TASKS.values()) if "--" in text else ():
        for item in (item for item in spec.parameters.values() if not item.positional):
            pattern = rf"(?<![^\s(]){item.flag}(?![\w-])( {re.escape(item.metavar or '?')})?"
            text = re.sub(pattern, lambda _match: f'"{translate_declared(item.label)}"', text)  # noqa: B023
    return text
