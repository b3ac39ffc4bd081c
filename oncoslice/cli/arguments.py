"""Command-line arguments: those that a task's parameters declare, and those that commands share."""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from oncoslice.core.errors import InputError
from oncoslice.core.filesystem import require_path
from oncoslice.core.task_spec import Parameter
from oncoslice.imaging.io.export_formats import EXPORT_FORMATS

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]


class _AppendInOrder(argparse.Action):
    """Appends the value to its own list, and the entry in `const` to the list that `const` names."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, flag: Any = None) -> None:
        for name, item in ((self.dest, value), self.const):
            setattr(namespace, name, [*getattr(namespace, name), item])


def add_command(commands: Commands, name: str, summary: str, details: str = "") -> argparse.ArgumentParser:
    """Add a subcommand.

    Args:
        commands: The parent parser's subparsers.
        name: The subcommand's name.
        summary: Its description in the parent's help.
        details: The text after `summary` in the subcommand's own help.

    Returns:
        The subcommand's parser.
    """
    parser = commands.add_parser(name, help=summary, description=f"{summary} {details}")
    # Before Python 3.13, argparse reads `-12,3,4` as an option.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    return parser


def add_parameters(parser: argparse._ActionsContainer, parameters: Iterable[Parameter]) -> None:
    """Add an argument for each parameter, whose value is stored under the parameter's name.

    Args:
        parser: The parser or argument group.
        parameters: The task's parameters.
    """
    exclusive_group, parameters = None, list(parameters)
    order_names = {item.order_entry[0] for item in parameters if item.order_entry}
    parser.set_defaults(**{name: [] for name in order_names})
    for item in (item for item in parameters if item.name not in order_names):
        notes = ["Repeatable."] * (item.multiple and not item.nargs)
        if item.kind != "flag" and item.default not in (None, [], "auto"):
            notes.append(f"Default: {' '.join(item.default) if item.nargs else item.default}.")
        options: dict[str, Any] = {"help": " ".join([item.help, *notes]).replace("%", "%%")}
        if item.kind == "flag":
            options["action"] = "store_true"
        else:
            options |= {"type": item.parse, "choices": list(item.choices) or None, "metavar": item.metavar}
            options |= {"default": item.default, "nargs": item.nargs}
        if item.multiple and not item.positional:
            options["action"] = "extend" if item.nargs else "append"
        if item.order_entry:
            options |= {"action": _AppendInOrder, "const": item.order_entry}
        if item.positional:
            parser.add_argument(item.name, **options)
        elif item.exclusive:
            exclusive_group = exclusive_group or parser.add_mutually_exclusive_group()
            exclusive_group.add_argument(item.flag, **options)
        else:
            parser.add_argument(item.flag, required=item.required, **options)


def add_output_arguments(parser: argparse.ArgumentParser, **options: Any) -> None:
    """Add `--identifiers`, and `-o`, which rejects an empty path.

    Args:
        parser: The command's parser.
        **options: Keyword arguments of `add_argument` for `-o`.
    """

    def parse_path(text: str) -> Path:
        try:
            return require_path(text, "the output")
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    parser.add_argument("-o", "--output", type=parse_path, **{"metavar": "DIR", **options})
    parser.add_argument(
        "--identifiers",
        action="store_true",
        help="Show the names of DICOM files and folders, and patient IDs, instead of pseudonyms.",
    )


def add_export_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--export`, which is repeatable and takes comma-separated formats.

    Args:
        parser: The command's parser.
    """

    def parse_formats(text: str) -> list[str]:
        formats = [part.strip().lower() for part in text.split(",")]
        if not {*formats} <= {*EXPORT_FORMATS}:
            raise argparse.ArgumentTypeError(f"choose from {', '.join(EXPORT_FORMATS)}, not '{text}'")
        return formats

    parser.add_argument(
        "--export",
        action="extend",
        type=parse_formats,
        default=[],
        metavar="FORMAT",
        help=f"Also write {', '.join(EXPORT_FORMATS)}, or several with commas. DICOM names the patient.",
    )
