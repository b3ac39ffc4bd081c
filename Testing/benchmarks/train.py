"""Training beside nnU-Net's own trainer, on the glioma set. First run `nnunet_trainer.py prepare WORK`.

python Testing/benchmarks/train.py step WORK GLIOMA_CASES --plan small      seconds per step
python Testing/benchmarks/train.py race WORK GLIOMA_CASES --minutes 2       both train for the same time
python Testing/benchmarks/train.py score WORK GLIOMA_CASES                  the Dice of both after `race`
python Testing/benchmarks/train.py memory WORK GLIOMA_CASES                 peak memory, 20 and 200 cases
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nnunet_trainer import NAME, SEQUENCES, VALIDATION

PEER = [sys.executable, Path(__file__).with_name("nnunet_trainer.py")]
COMMAND = [sys.executable, "-m", "oncoslice"]
LABELS = {"whole": (1, 2, 4), "core": (1, 4), "enhancing": (4,)}
LABEL_ARGUMENTS = [f"{name}={','.join(map(str, values))}" for name, values in LABELS.items()]


def run_peer(*arguments):
    output = subprocess.run([*PEER, *map(str, arguments)], capture_output=True, text=True, check=True).stdout
    return json.loads(next(line for line in reversed(output.splitlines()) if line.startswith('{"')))


def benchmark_step(args):
    """Both leave out their first step. Loading and augmenting the data are in."""
    from oncoslice.core.allocator import tune_allocator
    from oncoslice.core.errors import CancelledError
    from oncoslice.core.progress import Progress
    from oncoslice.training.request import TrainRequest

    size, steps = {"small": ("small", 12), "planned": ("full", 2)}[args.plan]
    peer_result = run_peer("train", args.work, "--plan", args.plan, "--steps", steps, "--fold", 1)
    tune_allocator()
    ends = []

    def record_step(update):
        if update.message == "Training":
            ends.append(time.perf_counter())
        if len(ends) == steps:
            raise CancelledError

    with tempfile.TemporaryDirectory(dir=args.work) as directory:
        shared_options = {
            "patch": tuple(peer_result["patch"]),
            "batch": peer_result["batch"],
            "network": "unet",
            "size": size,
        }
        with contextlib.suppress(CancelledError):
            TrainRequest(args.data, directory, SEQUENCES, LABELS, steps=10**6, **shared_options).run(
                Progress(record_step)
            )
        options = json.loads(Path(directory, ".training/run.json").read_bytes())["settings"][
            "network_options"
        ]
    assert options["widths"] == peer_result["network"]["features_per_stage"]
    seconds, peer_seconds = (ends[-1] - ends[0]) / (steps - 1), peer_result["seconds_per_step"]
    print(
        f"{shared_options}, widths {options['widths']}: nnU-Net {peer_seconds:.2f} s, "
        f"ours {seconds:.2f} s, {peer_seconds / seconds:.1f}x"
    )


def benchmark_race(args):
    """Our time is the whole command's. nnU-Net's is training alone."""
    if args.side != "ours":
        peer_result = run_peer("train", args.work, "--plan", args.plan, "--minutes", args.minutes)
        print(f"nnU-Net: {peer_result['steps']} steps in {peer_result['seconds']:.0f} s")
    if args.side != "peer":
        shutil.rmtree(args.work / "ours", ignore_errors=True)
        labels, start_time = [f"--label={label}" for label in LABEL_ARGUMENTS], time.perf_counter()
        command = ["train", args.data, *labels, f"--minutes={args.minutes}", "--validate-on", *VALIDATION]
        subprocess.run([*COMMAND, *command, "-o", args.work / "ours"], check=True)
        print(f"Ours: {time.perf_counter() - start_time:.0f} s")


def benchmark_score(args):
    """nnU-Net predicts with its own runner, and both are scored by `evaluate`."""
    print("nnU-Net's own scoring:", run_peer("validate", args.work, "--plan", args.plan))
    predictions = args.work / "results" / NAME / f"nnUNetTrainer__{args.plan}__3d_fullres/fold_0/validation"
    labels = [f"--reference-label={label}" for label in LABEL_ARGUMENTS]
    labels += [f"--prediction-label={label.replace('4', '3')}" for label in LABEL_ARGUMENTS]
    sides = ["--reference", args.data, "--prediction", predictions, "--cases", *VALIDATION]
    subprocess.run([*COMMAND, "evaluate", *sides, *labels, "-o", args.work / "peer"], check=True)
    print("Ours:", json.loads((args.work / "ours/report.json").read_bytes())["finding"])


def benchmark_memory(args):
    """The glioma cases are listed over and over. Each line is read, preprocessed and cached on its own."""
    cases = sorted(args.data.resolve().iterdir())
    for count in 20, 200:
        with tempfile.TemporaryDirectory(dir=args.work) as directory:
            stems = (cases[index % 20] / cases[index % 20].name for index in range(count))
            rows = [f"{i},{s}_t1ce.nii.gz,{s}_flair.nii.gz,{s}_seg.nii.gz" for i, s in enumerate(stems)]
            Path(directory, "cases.csv").write_text("\n".join(["case,t1ce,flair,seg", *rows]))
            command = [*COMMAND, "train", f"{directory}/cases.csv", "--steps=40", "-o", f"{directory}/model"]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            print(f"{count} cases: peak resident memory {usage.ru_maxrss / 1024:.0f} MiB", flush=True)


if __name__ == "__main__":
    actions = {
        action.__name__.removeprefix("benchmark_"): action
        for action in (benchmark_step, benchmark_race, benchmark_score, benchmark_memory)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("work", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--plan", choices=("small", "planned"), default="small")
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--side", choices=("both", "ours", "peer"), default="both")
    arguments = parser.parse_args()
    actions[arguments.action](arguments)
