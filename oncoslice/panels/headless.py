"""The command line inside Slicer. Commands run in the worker, and can save a scene."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from oncoslice.cli.embedded import Inputs
from oncoslice.cli.main import build_parser
from oncoslice.core.errors import InputError, describe_error
from oncoslice.core.output_directory import check_writable
from oncoslice.jobs import pool
from oncoslice.jobs.call import Call
from oncoslice.jobs.run import Run
from oncoslice.panels import worker
from oncoslice.results import Result
from oncoslice.scene import application, packages, views
from oncoslice.scene.inputs import add_inputs
from oncoslice.scene.results import add_result


def main(argv: Sequence[str]) -> int:
    """Run an `oncoslice` command. Errors are printed, not raised.

    Args:
        argv: The command's arguments, and those that only Slicer's script accepts.

    Returns:
        The exit status.
    """
    slicer_parser = argparse.ArgumentParser(prog="oncoslice", add_help=False, allow_abbrev=False)
    slicer_parser.add_argument(
        "--save-scene", type=Path, metavar="FILE.mrb", help="also save the inputs and the result"
    )
    slicer_parser.add_argument(
        "--worker-python", default="", metavar="PATH", help="a Python with oncoslice installed"
    )
    slicer_parser.add_argument(
        "--install-packages", action="store_true", help="install what Slicer's Python lacks"
    )
    try:
        options, command = slicer_parser.parse_known_args(argv)
        parser = build_parser()
        parser.epilog = (
            f"In Slicer, any command also takes {slicer_parser.format_usage().partition('oncoslice ')[2]}"
        )
        _run_command(command, parser.parse_args(command), options)
    except SystemExit as exit_request:
        return int(exit_request.code or 0)
    except Exception as error:
        print(f"oncoslice: {describe_error(error)}", file=sys.stderr)
        return 1
    finally:
        pool.stop_idle_worker()
    return 0


def _run_command(command: list[str], arguments: argparse.Namespace, options: argparse.Namespace) -> None:
    if options.save_scene:
        if not hasattr(arguments, "request"):
            raise InputError(f"'{arguments.command}' has no result to save as a scene.")
        if options.save_scene.suffix.lower() != ".mrb":
            raise InputError(f"The scene's file name must end in .mrb, and is {options.save_scene.name}.")
        check_writable(options.save_scene.parent)
    if arguments.command == "diagnostics":
        print(Run(worker.collect_diagnostics_steps(options.worker_python)).wait())
        return
    if not (options.worker_python or worker.get_worker_python() or arguments.command == "offline"):
        if options.install_packages:
            packages.install_packages(packages.ONNX)
        elif missing := packages.find_missing_packages():
            raise InputError(
                f"Slicer's Python lacks {', '.join(missing)}. Add --install-packages or --worker-python."
            )
    call = Call("oncoslice.cli.embedded:run_command", (command, bool(options.save_scene)))
    outcome = Run(pool.run_in_worker(call, worker.get_interpreter(options.worker_python), echo=print)).wait()
    if options.save_scene:
        result, inputs = outcome
        _save_scene(result, inputs, arguments.command, options.save_scene)


def _save_scene(result: Result, inputs: Inputs, task: str, path: Path) -> None:
    nodes = Run(add_inputs(inputs, "Inputs", {key: key for key in inputs})).wait()
    scene_result = Run(add_result(result, task, task, nodes)).wait()
    if scene_result.segmentation is not None:
        views.show_segmentation(scene_result.segmentation, scene_result.background)
    application.save_scene(path)
    print(f"Scene: {path}")
