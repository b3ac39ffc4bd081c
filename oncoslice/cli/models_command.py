"""`oncoslice models list|install|remove`."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING

from oncoslice.cli.arguments import Commands, add_command
from oncoslice.cli.task_commands import print_warnings, show_progress_bar
from oncoslice.core.errors import CancelledError, InputError
from oncoslice.models.orientation import ORIENTATIONS, parse_orientation

if TYPE_CHECKING:
    from oncoslice.models.catalog import CatalogEntry


def add_models_command(commands: Commands) -> None:
    """Add `oncoslice models`.

    Args:
        commands: The main parser's subparsers.
    """
    parser = add_command(commands, "models", "List, install and remove models.")
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    add_command(actions, "list", "Show the installed and the published models.").set_defaults(
        action=_list_models
    )
    install = add_command(actions, "install", "Install a published model, a zip file or a folder.")
    add = install.add_argument
    add("source", metavar="M", help="A published model's name, a URL, a zip file or a folder.")
    add("--name", help="The name to install it under.")
    add("--sha256", help="The expected checksum of the zip file. It overrides the catalog's.")
    add(
        "--orientation",
        type=parse_orientation,
        choices=ORIENTATIONS,
        metavar="RAS|stored",
        help="The orientation of its training scans, if it states none. M may be an installed model.",
    )
    add(
        "--input",
        action="extend",
        nargs="+",
        type=_parse_binding,
        default=[],
        metavar="CHANNEL=NAME",
        help="The content of a channel, such as 1=pet or 0=t1ce. M may be an installed model.",
    )
    add("-y", "--yes", action="store_true", help="Download without asking.")
    install.set_defaults(action=_install_model)
    remove = add_command(actions, "remove", "Remove an installed model.")
    remove.add_argument("name")
    remove.set_defaults(action=_remove_model)


def _parse_binding(text: str) -> tuple[str, str]:
    channel, _, name = (part.strip() for part in text.partition("="))
    if not channel or not name:
        raise argparse.ArgumentTypeError(f"expected CHANNEL=NAME, such as 1=pet, not '{text}'")
    return channel, name


def _format_model(
    name: str, title: str, size: int | None, license_name: str, inputs: Iterable[str], validated_on: str
) -> str:
    from oncoslice.models.catalog import format_size

    properties = {
        "Size": format_size(size),
        "License": license_name,
        "Inputs": ", ".join(inputs),
        "Validated on": validated_on,
    }
    return "\n".join([f"  {name}: {title}", *(f"      {key}: {value}" for key, value in properties.items())])


def _format_entry(entry: "CatalogEntry") -> str:
    return _format_model(
        entry.name, entry.title, entry.size_bytes, entry.license, entry.inputs, entry.validated_on
    )


def _list_models(_: argparse.Namespace) -> None:
    from oncoslice.models.catalog import CATALOG
    from oncoslice.models.store import is_installed, list_models

    print("Installed")
    for model in list_models():
        card = model.card
        inputs = [item.name + ("" if item.required else " (optional)") for item in card.inputs]
        print(_format_model(card.name, card.title, model.size_bytes, card.license, inputs, card.validated_on))
    print("\nPublished (oncoslice models install NAME)")
    for entry in CATALOG:
        if not is_installed(entry.name):
            print(_format_entry(entry))


def _install_model(arguments: argparse.Namespace) -> None:
    from oncoslice.models.catalog import find_entry
    from oncoslice.models.request import InstallRequest
    from oncoslice.models.store import find_models_to_update

    inputs = dict(arguments.input)
    if len(inputs) < len(arguments.input):
        raise InputError("--input names one channel twice.")
    request = InstallRequest(
        arguments.source, arguments.name, arguments.sha256, arguments.orientation, inputs
    )
    if (entry := find_entry(arguments.source)) and not (arguments.yes or find_models_to_update(request)):
        print(_format_entry(entry))
        try:
            answer = input(f"Download {entry.url}? [y/N] ")
        except EOFError:
            raise InputError("Nothing was downloaded. Add --yes to agree to the download.") from None
        if answer.strip().lower() not in ("y", "yes"):
            raise CancelledError("Nothing was downloaded.")
    with show_progress_bar() as progress:
        result = request.run(progress)
    print_warnings(result.warnings)
    print(result.finding)


def _remove_model(arguments: argparse.Namespace) -> None:
    from oncoslice.models.store import remove_model

    print_warnings(remove_model(arguments.name))
    print(f"Removed {arguments.name}.")
