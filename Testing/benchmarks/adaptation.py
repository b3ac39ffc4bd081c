"""The figures of docs/validation/adaptation.md. Runs resume, so a repeated command prints its table again.

python Testing/benchmarks/adaptation.py pair WORK DATA --steps 1000 --pair t2 flair --seed 1
python Testing/benchmarks/adaptation.py gap WORK DATA --steps 1000
python Testing/benchmarks/adaptation.py ablation WORK DATA --steps 1000
python Testing/benchmarks/adaptation.py schwannoma WORK DATA --steps 1000
python Testing/benchmarks/adaptation.py memory WORK DATA --minutes 1

DATA contains the directories glioma, glioma-ucsf and schwannoma.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage

from oncoslice.adaptation import plan
from oncoslice.adaptation.inspection import translate_case
from oncoslice.adaptation.request import AdaptRequest, ApplyRequest
from oncoslice.adaptation.translation import measure_flicker
from oncoslice.core.allocator import tune_allocator
from oncoslice.core.errors import CancelledError
from oncoslice.core.progress import Progress
from oncoslice.inference.resampling import apply_matrices
from oncoslice.reports.folder import write_result


def write_case_list(path, cases, *names):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [
        [f"{case.name}-{row}", *(f"{case.resolve() / case.name}_{name}.nii.gz" for name in names)]
        for row, case in enumerate(cases)
    ]
    path.write_text("\n".join(",".join(row) for row in [["case", *names], *rows]))
    return path


class Study:
    """Source, target and test patients. Only the upper bound is given the target's masks."""

    def __init__(self, args, names, source, target, test, labels):
        self.work, self.test, self.name = args.work / f"seed-{args.seed}", test, names[1]
        self.pair = "-".join(names)
        self.request = AdaptRequest(
            write_case_list(self.work / f"source-{self.pair}.csv", source, names[0], "seg"),
            names[0],
            write_case_list(self.work / f"target-{self.pair}.csv", target, names[1]),
            names[1],
            self.work,
            labels,
            minutes=args.minutes,
            steps=args.steps,
            seed=args.seed,
        )
        self.labeled = write_case_list(self.work / f"labeled-{self.pair}.csv", target, names[1], "seg")

    @classmethod
    def from_gliomas(cls, args):
        cases = sorted((args.data / "glioma").iterdir())
        test = sorted(file.parent for file in args.data.glob("glioma-ucsf/*/*_flair.nii.gz"))
        return cls(args, args.pair, cases[::2], cases[1::2], test, {"tumor": (1, 2, 4)})

    def train(self, name, **changes):
        request, start_time = replace(self.request, output=self.work / name, **changes), time.process_time()
        if not (request.directory / "card.json").exists():
            result = request.run()
            write_result(result, request.directory)
            minutes = (time.process_time() - start_time) / 60
            print(f"({name}: {minutes:.1f} CPU minutes. {result.finding})", flush=True)
        return request.directory

    def print_row(self, title, model):
        saved = model / f"test-scores-{self.name}.json"
        if not saved.exists():
            saved.write_text(json.dumps([self._score(model, case) for case in self.test]))
        scores = json.loads(saved.read_text())
        dice = [score["dice"] for score in scores]
        assd = [score["assd_mm"] for score in scores if score["assd_mm"] is not None] or [np.nan]
        each = ", ".join(f"{value:.2f}" for value in dice)
        print(f"| {self.pair} | {title} | {np.mean(dice):.3f} | {each} | {np.mean(assd):.1f} |", flush=True)
        return np.mean(dice)

    def _score(self, model, case):
        scan, mask = (case / f"{case.name}_{name}.nii.gz" for name in (self.name, "seg"))
        result = ApplyRequest(str(model), scan, mask, self.request.labels).run()
        return result.measurements["agreement"]["tumor"]

    def train_lower_bound(self):
        """The target scans determine only the grid, so pairs with one source share this model."""
        return self.train(f"none-{self.request.source_image}", method="none")

    def train_upper_bound(self):
        name = f"supervised-{self.name}"
        return self.train(name, method="none", source=self.labeled, source_image=self.name)

    def compare_with_lower_bound(self):
        low = self.print_row("No adaptation", self.train_lower_bound())
        return low, self.print_row("The default", self.train(f"default-{self.pair}"))


def benchmark_pair(args):
    Study.from_gliomas(args).compare_with_lower_bound()


def benchmark_gap(args):
    study = Study.from_gliomas(args)
    low, adapted = study.compare_with_lower_bound()
    high = study.print_row("Trained on target labels", study.train_upper_bound())
    print(f"Gap closed: {(adapted - low) / (high - low):.0%}")


def benchmark_ablation(args):
    """The students start from one translator and one teacher. Each row is the stage itself, unselected."""
    plan.LONG_RUN_STEPS = np.inf  # The translator's larger budget must not change the grid.
    study = Study.from_gliomas(args)
    study.print_row("No adaptation", study.train_lower_bound())
    for method, title in ("sdc", "Translation with attention"), ("plain", "Plain translation"):
        request = replace(study.request, output=study.work / method, method=method, rounds=1)
        if not (request.directory / "stages/translator.safetensors").exists():
            with suppress(CancelledError):
                steps = round(args.translator_steps / plan.TRANSLATION_FRACTIONS["translator"])
                replace(request, steps=steps).run(Progress(cancel_after_translator))
        if not (request.directory / "report.json").exists():
            study.train(method, method=method, rounds=1, pause=True)
        study.print_row(title, request.directory / "stages/teacher")
        print_translation_scores(request.directory, study)
    for refinement in args.refinements:
        if not (study.work / (name := f"sdc-{refinement}")).exists():
            shutil.copytree(study.work / "sdc", study.work / name)
        model = study.train(name, method="sdc", rounds=1, refinement={"": refinement})
        study.print_row(f"And self-training, refinement: {refinement}", model / "stages/student-1")


def cancel_after_translator(event):
    if "baseline" in event.message:
        raise CancelledError


def print_translation_scores(model, study):
    """Compare the translations of the test patients with their real scans of the target sequence."""
    rows = []
    for case in study.test:
        _, prepared, translated = translate_case(model, case.parent, case.name)
        real, mask = (sitk.ReadImage(case / f"{case.name}_{n}.nii.gz") for n in (study.name, "seg"))
        real = prepared.grid.crop(sitk.GetArrayFromImage(real)).astype(np.float32)
        real = apply_matrices(torch.from_numpy(real), prepared.grid.to_network(1)).numpy()
        source, tumor = prepared.channels[0].numpy(), prepared.grid.resample_labels(mask).numpy() > 0
        brain = ndimage.binary_erosion(source > 0, iterations=2)
        tissue = brain & ~tumor
        fluid = tissue & (real > 1.6 * np.median(real[tissue])) & (source < np.median(source[tissue]))
        rows.append(
            [
                [
                    np.corrcoef(volume[brain], real[brain])[0, 1],
                    *(volume[region].mean() / np.median(volume[tissue]) for region in (fluid, tumor)),
                    measure_flicker(volume, source > 0, 0),
                ]
                for volume in (source, translated, real)
            ]
        )
    for name, values in zip(("source", model.name, "target"), np.mean(rows, axis=0), strict=True):
        print("({}: correlation {:.2f}, fluid {:.2f}, tumor {:.2f}, flicker {:.2f})".format(name, *values))


def benchmark_schwannoma(args):
    """One labeled ceT1. The three T2s are both the unlabeled target and the test cases."""
    source = [file.parent for file in args.data.glob("schwannoma/*/*_t1ce.nii.gz")]
    target = sorted(file.parent for file in args.data.glob("schwannoma/*/*_t2.nii.gz"))
    study = Study(args, ("t1ce", "t2"), source, target, target, {"tumor": (1,)})
    if not (study.work / "schwannoma/report.json").exists():
        study.train("schwannoma", pause=True)
    study.print_row("The unadapted stage", study.work / "schwannoma/stages/baseline")
    rng = np.random.default_rng(args.seed)
    clicks = {f"{case.name}-{row}": simulate_click(case, rng) for row, case in enumerate(target)}
    for name, hints in ("no-hint", {}), ("clicks", clicks):
        if not (study.work / f"schwannoma-{name}").exists():
            shutil.copytree(study.work / "schwannoma", study.work / f"schwannoma-{name}")
        study.print_row(name, study.train(f"schwannoma-{name}", clicks=hints))


def simulate_click(case, rng):
    """Return a random RAS point that is at least half as deep in the mask as its deepest voxel."""
    mask = sitk.ReadImage(case / f"{case.name}_seg.nii.gz")
    depths = ndimage.distance_transform_edt(sitk.GetArrayViewFromImage(mask), mask.GetSpacing()[::-1])
    index = rng.choice(np.argwhere(depths >= depths.max() / 2))[::-1].tolist()
    return tuple(np.multiply(mask.TransformIndexToPhysicalPoint(index), (-1, -1, 1)).tolist())


def benchmark_memory(args):
    """Ten gliomas are listed over and over. Each line is read and cached on its own."""
    cases = sorted((args.data / "glioma").iterdir())
    for count in 10, 50:
        work, listed = args.work / f"memory-{count}", [cases[index % 10] for index in range(count)]
        shutil.rmtree(work, ignore_errors=True)
        source = write_case_list(work / "source.csv", listed, "flair", "seg")
        target = write_case_list(work / "target.csv", listed, "t2")
        command = [sys.executable, "-m", "oncoslice", "adapt", "--label=tumor=1,2,4", "-o", work / "model"]
        command += [f"--source={source}", "--source-image=flair", f"--target={target}", "--target-image=t2"]
        start_time = time.monotonic()
        process = subprocess.Popen([*command, f"--minutes={args.minutes or 1}"], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        seconds, peak = time.monotonic() - start_time, usage.ru_maxrss / 1024
        print(f"{count} + {count} scans: {seconds:.0f} s, peak resident memory {peak:.0f} MiB", flush=True)


if __name__ == "__main__":
    actions = {
        name.removeprefix("benchmark_"): action
        for name, action in list(globals().items())
        if name.startswith("benchmark_")
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=actions)
    parser.add_argument("work", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pair", nargs=2, default=("flair", "t2"), metavar=("SOURCE", "TARGET"))
    parser.add_argument("--minutes", type=float, help="for each model")
    parser.add_argument("--steps", type=int, help="for each model")
    parser.add_argument("--translator-steps", type=int, default=2000)
    parser.add_argument("--refinements", nargs="*", default=("none", "sensitivity", "specificity", "both"))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    tune_allocator()
    actions[arguments.action](arguments)
