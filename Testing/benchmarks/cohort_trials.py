"""Whether a cohort that is killed, runs out of disk or is started twice ends as an unbroken one does.

python Testing/benchmarks/cohort_trials.py [--kills 20] [--small-disk DIR]

DIR is an empty folder on a file system of about 40 MB, such as a tmpfs. The trial fills it.
"""

import argparse
import contextlib
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from cohort.cohorts import get_report_times, read_output_files, write_cases, write_model


class Trials:
    def __init__(self, scratch, count):
        cases = write_cases(scratch / "cases", count)
        (cases / "p002/p002_flair.nii.gz").write_text("damaged")
        self.command = [sys.executable, "-m", "oncoslice", "cohort", "segment", cases]
        self.command += ["--model", write_model(scratch / "tiny"), "-o"]
        assert self.finish(scratch / "unbroken") == (0, "")
        self.expected = read_output_files(scratch / "unbroken")
        times = sorted(get_report_times(scratch / "unbroken").values())
        self.seconds_a_case = (times[-1] - times[0]) / 1e9 / len(times)

    def start(self, output):
        return psutil.Popen(
            [*self.command, output], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def finish(self, output, process=None):
        process = process or self.start(output)
        errors = process.communicate()[1]
        assert "Traceback" not in errors
        return process.returncode, errors.splitlines()[-1] if process.returncode else ""

    def check_finished_cases(self, output):
        """Each case with a report is whole, and as it is in the unbroken run."""
        for report in output.glob("[!.]*/report.json"):
            for name in {*json.loads(report.read_bytes())["files"]} - {"report.html"}:
                assert (report.parent / name).read_bytes() == self.expected[f"{report.parent.name}/{name}"]

    def check_end(self, output):
        assert self.finish(output) == (0, "")
        assert read_output_files(output) == self.expected

    def check_kills(self, output, count):
        """A fifth land in start-up. Half take the worker too, as a power cut would."""
        rng, half_written = random.Random(0), 0
        for number in range(count):
            done, process = len(get_report_times(output)), self.start(output)
            while number % 5 and len(get_report_times(output)) == done and process.poll() is None:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 2 * self.seconds_a_case if number % 5 else 2))
            assert process.poll() is None, "The cohort ended before it could be killed."
            for member in (process, *(process.children() if number % 2 else ())):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            process.communicate()
            half_written += any(output.glob(".staging-*"))
            self.check_finished_cases(output)
        self.check_end(output)
        print(f"{count} kills, {half_written} of them while files were being written: equal")

    def check_full_disk(self, disk):
        """Each round frees a little more, so that the disk fills in another file."""
        output, ballast, messages = disk / "out", disk / "ballast", []
        for free in (0, 6_000, 30_000, 100_000, 400_000):
            ballast.unlink(missing_ok=True)
            ballast.write_bytes(bytes(shutil.disk_usage(disk).free - free))
            status, message = self.finish(output)
            assert status == 1
            self.check_finished_cases(output)
            messages.append(message)
        ballast.unlink()
        self.check_end(output)
        shutil.rmtree(output)
        print("Full disk: equal. It said:", *messages, sep="\n  ")

    def check_two_runs(self, output):
        ends = [self.finish(output, process) for process in (self.start(output), self.start(output))]
        assert read_output_files(output) == self.expected
        print(f"Two runs at once: equal. They ended with {sorted(ends)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--small-disk", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        trials = Trials(Path(temporary), 3 * arguments.kills + 10)
        trials.check_two_runs(Path(temporary, "twice"))
        if arguments.small_disk:
            trials.check_full_disk(arguments.small_disk)
        trials.check_kills(Path(temporary, "killed"), arguments.kills)
