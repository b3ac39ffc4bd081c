"""What a case costs in a cohort beside a warm single run, and a cohort's memory as it grows.

python Testing/benchmarks/cohort_cost.py speed CASE_FOLDERS [--cases 12] [--dicom]
python Testing/benchmarks/cohort_cost.py memory [--size 48]

`speed` runs `glioma --stage preop` on BraTS case folders. `memory` runs a tiny model on generated scans.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from cohort.cohorts import write_cases, write_model
from imaging.dicom_files import write_series

from oncoslice.cli.main import main
from oncoslice.core.allocator import tune_allocator
from oncoslice.imaging.io.read import read_image

SEQUENCES = {"t1ce": "T1 +C", "t1": "T1", "flair": "FLAIR", "t2": "T2"}


def read_clocks():
    """Wall-clock time, and the CPU time of this process and its worker."""
    workers = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return np.array([time.perf_counter(), time.process_time() + workers])


def time_command(*arguments):
    start = read_clocks()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        assert main(list(map(str, arguments))) == 0
    return read_clocks() - start


def write_inputs(source, count, dicom, directory):
    """Each case's inputs."""
    inputs = {}
    for case in sorted(source.iterdir())[:count]:
        inputs[case.name] = files = {name: case / f"{case.name}_{name}.nii.gz" for name in SEQUENCES}
        (directory / case.name).mkdir(parents=True)
        for number, (name, path) in enumerate(files.items()):
            if dicom:
                tags = {
                    "StudyInstanceUID": f"1.2.{len(inputs)}",
                    "PatientID": f"X-{len(inputs)}",
                    "StudyID": "1",
                }
                image, target = read_image(path, name, []), directory / case.name / f"SE{number}"
                files[name] = write_series(target, image, SeriesDescription=SEQUENCES[name], **tags)
            else:
                (directory / case.name / path.name).symlink_to(path.resolve())
    return inputs


def benchmark_speed(arguments, scratch):
    """Both sides are warm. The cohort's time includes finding the cases, the table and the page."""
    tune_allocator()
    inputs = write_inputs(arguments.directory, arguments.cases, arguments.dicom, scratch / "cases")
    write_inputs(arguments.directory, 1, arguments.dicom, scratch / "first")

    def time_single(name):
        options = [part for key, path in inputs[name].items() for part in (f"--{key}", path)]
        return time_command("glioma", *options, "--stage", "preop", "-o", scratch / "single" / name)

    def time_cohort(cases, output):
        return time_command("cohort", "glioma", scratch / cases, "--stage", "preop", "-o", scratch / output)

    time_single(next(iter(inputs)))
    time_cohort("first", "warm")
    names = list(inputs)  # Half of the single runs come before the cohort and half after, against drift.
    singles = [time_single(name) for name in names[::2]]
    each = time_cohort("cases", "out") / len(names)
    alone = np.mean(singles + [time_single(name) for name in names[1::2]], axis=0)
    for clock, cohort_seconds, single_seconds in zip(("Wall", "CPU"), each, alone, strict=True):
        print(
            f"{clock}: single {single_seconds:.3f} s, cohort {cohort_seconds:.3f} s a case, "
            f"ratio {cohort_seconds / single_seconds:.3f}"
        )
    print(f"A second run takes {time_cohort('cases', 'out')[0]:.2f} s in all.")


def benchmark_memory(arguments, scratch):
    model = write_model(scratch / "tiny")
    for count in (20, 200):
        cases = write_cases(scratch / f"cases{count}", count, arguments.size)
        command = ["cohort", "segment", cases, "--model", model, "-o", scratch / f"out{count}"]
        process = psutil.Popen([sys.executable, "-m", "oncoslice", *command], stdout=subprocess.DEVNULL)
        peaks = {}
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for member in (process, *process.children()):
                    peaks[member.pid] = max(peaks.get(member.pid, 0), member.memory_info().rss)
            time.sleep(0.05)
        assert process.returncode == 0
        runner = peaks.pop(process.pid)
        print(
            f"{count} cases: runner {runner / 1e6:.0f} MB, worker {max(peaks.values()) / 1e6:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("speed", "memory"))
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--cases", type=int, default=12)
    parser.add_argument("--dicom", action="store_true")
    parser.add_argument("--size", type=int, default=48)
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        {"speed": benchmark_speed, "memory": benchmark_memory}[parsed.what](parsed, Path(temporary))
