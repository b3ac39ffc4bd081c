"""Compare `oncoslice segment` with the model's own runner, as processes, on the same weights and scans.

python Testing/benchmarks/published_models.py nnunet CASE [--network NAME] [--model DIRECTORY]
python Testing/benchmarks/published_models.py monai CASE --model BUNDLE
python Testing/benchmarks/published_models.py raidionics CASE
python Testing/benchmarks/published_models.py large-ct

CASE is a directory of *_t1ce, *_t1, *_flair and *_t2.nii.gz. Without --model the weights are random.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

sys.path.insert(0, str(Path(__file__).parents[1]))
SEQUENCES = ("t1ce", "t1", "flair", "t2")
WIDTHS = (32, 64, 128, 256, 320, 320)
NETWORKS = {
    "standard": {"widths": WIDTHS, "patch": (128, 128, 128)},
    "residual": {"widths": WIDTHS, "patch": (128, 160, 128), "blocks": (1, 3, 4, 6, 6, 6)},
    "small": {"widths": (16, 32, 64, 96), "patch": (64, 64, 64)},
    "thick": {
        "widths": WIDTHS,
        "patch": (32, 192, 160),
        "spacing": (3.5, 0.7, 0.7),
        "strides": [[1, 1, 1], [1, 2, 2], [1, 2, 2], [2, 2, 2], [2, 2, 2], [2, 2, 2]],
        "kernels": [[1, 3, 3]] * 2 + [[3, 3, 3]] * 4,
    },
}
PREDICTORS = {"standard": "nnUNetv2_predict", "streaming": "nnUNetv2_predict_streaming"}
VARIANTS = {
    "default": ([], {}),
    "fp32": (["--precision", "fp32"], {}),
    "draft": (["--quality", "draft"], {}),
    "torch": ([], {"ONCOSLICE_KERNELS": "off"}),
    "torch-fp32": (["--precision", "fp32"], {"ONCOSLICE_KERNELS": "off"}),
}
MONAI_PROGRAM = """
import json, sys, numpy, SimpleITK, torch
from models.monai_models import predict_with_monai
bundle, output, *paths = sys.argv[1:]
config = json.load(open(f"{bundle}/configs/inference.json"))
config = {key: config[key] for key in ("image_key", "network_def", "network", "preprocessing", "inferer")} | {
    "device": "cpu", "imports": ["$import torch"], "postprocessing": config["postprocessing"]
}
config["postprocessing"]["transforms"].pop()  # SaveImaged needs the evaluator's metadata.
state = torch.load(f"{bundle}/models/model.pt", map_location="cpu")
labels = predict_with_monai(config, state.get("model", state), paths)
SimpleITK.WriteImage(SimpleITK.GetImageFromArray(labels), output)
"""
# A small launcher, because a child's peak memory starts at its parent's.
LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
gigabytes = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
print(json.dumps([time.perf_counter() - start, used.ru_utime + used.ru_stime, gigabytes]))
"""


def measure_process(command, environment=None):
    """Return the wall seconds, CPU seconds, and the peak GB of the largest process."""
    arguments = [sys.executable, "-c", LAUNCHER, *map(str, command)]
    process = subprocess.run(arguments, env=os.environ | (environment or {}), capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return json.loads(process.stdout)


def print_row(name, cost, note=""):
    print(f"{name:<14} {cost[0]:6.1f} s  (CPU {cost[1]:6.1f} s)  {cost[2]:4.1f} GB  {note}", flush=True)


def read_array(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def run_oncoslice(model, inputs, work, variant):
    flags, environment = VARIANTS[variant]
    input_flags = [f"--input={name}={path}" for name, path in inputs.items()]
    command = [
        sys.executable,
        "-m",
        "oncoslice",
        "segment",
        "--model",
        model,
        *input_flags,
        "--device",
        "cpu",
    ]
    return measure_process([*command, *flags, "-o", work / variant], environment)


def compare_with_peer(arguments, model, inputs, peer_commands, peer_labels, environment=None):
    """Time each of `peer_commands`, and compare each variant with the fastest."""
    record = arguments.work / "peer.json"
    if not (arguments.reuse_peer and record.exists()):
        costs = {name: measure_process(command, environment) for name, command in peer_commands.items()}
        record.write_text(json.dumps(costs))
    costs = json.loads(record.read_text())
    for name, cost in costs.items():
        print_row(name, cost)
    peer, expected, brain = min(costs.values()), read_array(peer_labels), read_array(inputs[0]) != 0
    for variant in arguments.variants:
        cost = run_oncoslice(model, inputs, arguments.work, variant)
        actual = read_array(arguments.work / variant / "segmentation.seg.nrrd")
        pairs = [(actual == value, expected == value) for value in np.unique(expected)[1:]]
        dice = " ".join(f"{2 * (a & b).sum() / (a.sum() + b.sum()):.4f}" for a, b in pairs)
        agreement = (actual == expected)[brain].mean()
        print_row(variant, cost, f"{peer[0] / cost[0]:4.1f}x  equal in brain {agreement:.3%}  Dice {dice}")


def copy_scans(arguments, pattern, sequences):
    (arguments.work / "in").mkdir(exist_ok=True)
    sources = [next(arguments.case.glob(f"*_{name}.nii.gz")) for name in sequences]
    return {
        i: shutil.copyfile(path, arguments.work / "in" / pattern.format(i)) for i, path in enumerate(sources)
    }


def compare_nnunet(arguments):
    work = arguments.work
    model = arguments.model or next(work.glob("Dataset*/*"), None)
    if model is None:
        from models.foreign_models import write_nnunet

        model = write_nnunet(work, channels=SEQUENCES, **NETWORKS[arguments.network])
    inputs = copy_scans(arguments, "case_{:04}.nii.gz", SEQUENCES)
    model = model.resolve()
    trainer, plans, configuration = model.name.split("__")
    settings = ["-i", work / "in", "-o", work / "peer", "-d", model.parent.name, "-tr", trainer, "-p", plans]
    settings += ["-c", configuration, "-f", 0, "--disable_tta", "-device", "cpu", "-npp", 1, "-nps", 1]
    commands = {name: [shutil.which(PREDICTORS[name]), *settings] for name in arguments.predictors}
    environment = {"nnUNet_results": str(model.parents[1])}
    compare_with_peer(arguments, model, inputs, commands, work / "peer" / "case.nii.gz", environment)


def compare_monai(arguments):
    """Run the `brats_mri_segmentation` bundle."""
    inputs = copy_scans(arguments, "input{}.nii.gz", ("t1ce", "t1", "t2", "flair"))
    labels = arguments.work / "peer.nii.gz"
    commands = {"MONAI": [sys.executable, "-c", MONAI_PROGRAM, arguments.model, labels, *inputs.values()]}
    environment = {"PYTHONPATH": str(Path(__file__).parents[1])}
    compare_with_peer(arguments, arguments.model, inputs, commands, labels, environment)


def compare_raidionics(arguments):
    from models.foreign_models import write_raidionics, write_raidionics_config

    work, model = arguments.work, arguments.model or arguments.work / "model"
    if not model.exists():
        sequences = ("T1-CE", "T1-w", "FLAIR")
        write_raidionics(model, sequences=sequences, size=(128, 128, 144), widths=(16, 32, 128, 256, 256))
    inputs = copy_scans(arguments, "input{}.nii.gz", SEQUENCES[:3])
    sitk.WriteImage(sitk.ReadImage(inputs[0]) != 0, brain := work / "brain.nii.gz")
    peer = [sys.executable, "-m", "raidionicsseg", write_raidionics_config(model, work / "in", brain)]
    compare_with_peer(
        arguments, model, inputs | {"brain": brain}, {"raidionicsseg": peer}, work / "in/labels_Tumor.nii.gz"
    )


def measure_large_ct(arguments):
    """Run a 512 x 512 x 900 phantom and 25 classes. Only memory is of interest, so there is no peer."""
    from models.foreign_models import write_nnunet

    scan, noise = (
        arguments.work / "ct.nii",
        np.random.default_rng(0).integers(-200, 200, (64, 512, 512), np.int16),
    )
    body = np.hypot(*np.ogrid[-1:1:512j, -1.3:1.3:512j]) < 0.95
    image = sitk.GetImageFromArray(np.resize(np.where(body, noise, np.int16(-1000)), (900, 512, 512)))
    image.SetSpacing((0.8, 0.8, 1.0))
    sitk.WriteImage(image, scan)
    model = arguments.model or write_nnunet(
        arguments.work / str(time.time_ns()),
        channels=("CT",),
        labels={"background": 0} | {f"organ {value}": value for value in range(1, 25)},
        scheme="CTNormalization",
        masked=False,
        **NETWORKS[arguments.network] | {"spacing": arguments.spacing},
    )
    for variant in arguments.variants:
        print_row(variant, run_oncoslice(model, {0: scan}, arguments.work, variant))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    benchmarks = {
        "nnunet": compare_nnunet,
        "monai": compare_monai,
        "raidionics": compare_raidionics,
        "large-ct": measure_large_ct,
    }
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("case", type=Path, nargs="?")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--network", choices=NETWORKS, default="standard")
    parser.add_argument("--predictors", nargs="+", choices=PREDICTORS, default=PREDICTORS, help="nnU-Net's")
    parser.add_argument("--spacing", type=float, nargs=3, default=(1.5,) * 3, help="the CT model's, as z y x")
    parser.add_argument("--variants", nargs="*", choices=VARIANTS, default=["default", "fp32", "draft"])
    parser.add_argument("--work", type=Path, help="keep the model and the results here")
    parser.add_argument("--reuse-peer", action="store_true", help="take the peer's earlier run from --work")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        arguments.work = (arguments.work or Path(scratch)).resolve()
        arguments.work.mkdir(parents=True, exist_ok=True)
        benchmarks[arguments.benchmark](arguments)
