"""`oncoslice diagnostics` and `oncoslice offline prepare|install`, which need no installed package."""

import argparse
from pathlib import Path

from oncoslice.cli.arguments import Commands, add_command
from oncoslice.core.filesystem import require_path
from oncoslice.core.progress import Progress, ProgressEvent
from oncoslice.installation.targets import PYTHON_VERSION, TARGETS


def add_installation_commands(commands: Commands) -> None:
    """Add `oncoslice diagnostics` and `oncoslice offline`.

    Args:
        commands: The main parser's subparsers.
    """
    summary = "Describe the installation for a bug report, without identifiers."
    add_command(commands, "diagnostics", summary).set_defaults(action=_print_diagnostics)
    parser = add_command(commands, "offline", "Carry packages and models to a computer without a network.")
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    summary = f"Download the packages for Slicer's Python, {PYTHON_VERSION}, into a bundle."
    prepare = add_command(actions, "prepare", summary)
    prepare.add_argument("-o", "--output", required=True, metavar="DIR", help="A new or empty folder.")
    prepare.add_argument(
        "--platform", choices=TARGETS, default="windows", help="The other computer's. Default: windows."
    )
    prepare.add_argument(
        "--model",
        action="append",
        default=[],
        metavar="NAME",
        help="Also copy this installed model, or download this published one. Repeatable.",
    )
    prepare.set_defaults(action=_prepare_bundle)
    install = add_command(actions, "install", "Install a bundle into this Python and the model store.")
    install.add_argument("bundle", metavar="DIR", help="The folder that 'offline prepare' wrote.")
    install.set_defaults(action=_install_bundle)


def _create_progress() -> Progress:
    """Return a progress that prints each new step. tqdm may not be installed yet."""
    messages: list[str] = []

    def print_step(event: ProgressEvent) -> None:
        if event.message not in messages[-1:]:
            messages.append(event.message)
            print(event.message, flush=True)

    return Progress(print_step)


def _print_diagnostics(_: argparse.Namespace) -> None:
    from oncoslice.installation.diagnostics import collect_diagnostics

    print(collect_diagnostics())


def _prepare_bundle(arguments: argparse.Namespace) -> None:
    from oncoslice.installation.offline import prepare_bundle

    output: Path = require_path(arguments.output, "the output")
    prepare_bundle(output, arguments.platform, arguments.model, _create_progress())
    print(f"Bundle: {output}")


def _install_bundle(arguments: argparse.Namespace) -> None:
    from oncoslice.installation.offline import install_bundle

    print(*install_bundle(require_path(arguments.bundle, "the bundle"), _create_progress()), sep="\n")
