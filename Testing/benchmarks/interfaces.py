"""Each task through the panel, the console, the command line and a cohort: docs/validation/speed.md.

python Testing/benchmarks/interfaces.py WORK BRATS_CASE ADAPTED_MODEL [WORKLOAD ...]

The first run writes the inputs into WORK. ADAPTED_MODEL is a model for T2 from `oncoslice adapt`.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.workloads import create_workloads, write_inputs

COHORT_CASES = 3


def run_in_subprocess(function, *arguments):
    """In a process of its own, since a child's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def time_call(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def run_command(*arguments):
    """The seconds and the peak gigabytes of a command."""
    start, command = time.perf_counter(), [sys.executable, "-m", "oncoslice", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, printed
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def format_options(work):
    return [
        f"--{key}={','.join(map(str, value)) if key == 'point' else value}"
        for key, value in work.settings.items()
    ]


def time_command_line(work, output, repeats):
    prefix = {"blur": lambda _: "", "segment": lambda _: "--input=t2="}.get(work.command, "--{}=".format)
    inputs = [f"{prefix(key.replace('_', '-'))}{path}" for key, path in work.files.items()]
    runs = [run_command(work.command, *inputs, *format_options(work), "-o", output) for _ in range(repeats)]
    return statistics.median(seconds for seconds, _ in runs), max(peak for _, peak in runs)


def time_cohort(work, output):
    """The seconds from one finished case to the next."""
    columns = {"blur": ["images"], "segment": ["t2"]}.get(work.command, work.files)
    rows = [["case", *columns], *([f"c{i}", *map(str, work.files.values())] for i in range(COHORT_CASES))]
    (cases := output.with_suffix(".csv")).write_text("\n".join(map(",".join, rows)))
    run_command("cohort", work.command, cases, *format_options(work), "-o", output)
    ends = [(output / f"c{i}/report.json").stat().st_mtime for i in range(COHORT_CASES)]
    return (max(ends) - min(ends)) / (COHORT_CASES - 1)


def time_slicer(work, repeats):
    """Apply and the console's `run` with a warm worker, and the longest that Apply held the event loop."""
    from slicer_host.application import QT
    from slicer_host.driver import Host

    host = Host()
    nodes = {key: host.load_volume(path) for key, path in work.files.items()}
    panel, settings = host.open_panel(work.module), dict(work.settings)
    if point := settings.pop("point", None):
        settings["points"] = host.scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")
        settings["points"].AddControlPoint(point)
    for key, value in (nodes | settings).items():
        panel.form[key] = value
    host.finish(panel.controls)
    stalls = []

    def apply():
        stalls[:] = [time_call(lambda: host.click(panel.controls.start_button))]
        while panel.controls.run is not None:
            stalls.append(time_call(QT.processEvents))
            time.sleep(0.001)
        assert not panel.controls.status.text, panel.controls.status.text

    def run_console():
        first, *_ = nodes
        panel.logic.run(nodes[first], **{key: nodes[key] for key in nodes if key != first}, **settings)

    apply()
    times = [statistics.median(time_call(way) for _ in range(repeats)) for way in (apply, run_console)]
    assert "torch" not in sys.modules
    host.reset()
    return *times, max(stalls)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in "work", "case", "model":
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("only", nargs="*", metavar="WORKLOAD")
    arguments = parser.parse_args()
    if not arguments.work.exists():
        arguments.work.mkdir(parents=True)
        run_in_subprocess(write_inputs, arguments.work, arguments.case)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ONCOSLICE_HOME"] = scratch
        run_command("models", "install", arguments.model, "--name", "adapted")
        print(f"--help: {statistics.median(run_command('--help')[0] for _ in range(5)):.2f} s")
        print("| | Apply | Console | Cohort | Command | Its memory | Longest stall |")
        for name, work in create_workloads(arguments.work).items():
            if name in (arguments.only or [name]):
                repeats, output = 1 if name.endswith(("postop", "large")) else 3, Path(scratch, name)
                apply, run_console, stall = run_in_subprocess(time_slicer, work, repeats)
                each, (whole, peak) = (
                    time_cohort(work, output),
                    time_command_line(work, output / "one", repeats),
                )
                times = " | ".join(f"{seconds:.1f} s" for seconds in (apply, run_console, each, whole))
                print(f"| {name} | {times} | {peak:.1f} GB | {1000 * stall:.0f} ms |", flush=True)


if __name__ == "__main__":
    main()
