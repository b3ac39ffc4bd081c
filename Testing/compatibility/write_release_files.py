"""Write what a release stores, from generated data, into one archive for the compatibility tests.

Run it with Slicer's Python in a checkout of the release, whose own engine and test host it must import:

    PYTHONPATH=.:Testing python write_release_files.py /data/study release-1.tar.xz

The first argument is a new directory. Cohorts store its path, so choose one that names nobody.
"""

import contextlib
import importlib
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

TRAINING = "--fine-tune base --patch 16 16 16 --batch 2 --steps 12 --precision fp32 --device cpu"
COMMANDS = {
    "trained": f"train cases -o trained {TRAINING}",
    "interrupted": f"train cases -o interrupted {TRAINING}",
    "adapted": "adapt --source cases --source-image t1ce --target cases --target-image flair -o adapted "
    "--label lesion=1,2 --size small --steps 6 --rounds 1 --precision fp32 --device cpu",
    "result": "glioma --t1ce cases/p0/p0_t1ce.nii.gz --mask residual.nii.gz --preop-mask preop.nii.gz "
    "-o result --export nifti",
    "cohort": "cohort segment cases --model trained -o cohort --precision fp32 --device cpu",
}
ADAPTATION_WIDTHS = [4, 8]
"""Replaces the widths of the adaptation's network, whose checkpoints would take 13 MB."""


def import_release(name):
    """Import a module by the name that it has in the release."""
    return importlib.import_module(f"oncoslice.{name}")


def write_array(array, path):
    image = sitk.GetImageFromArray(array)
    image.SetSpacing((2, 2, 2))
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)


def write_cases():
    rng = np.random.default_rng(0)
    for index in range(4):
        distance = np.linalg.norm(np.indices((16, 16, 16)).T - rng.uniform(6, 9, 3), axis=-1)
        labels = np.select([distance < 2.5, distance < 4], [2, 1]).astype(np.uint8)
        write_array(labels, Path(f"cases/p{index}/p{index}_seg.nii.gz"))
        for name, bright in ("t1ce", labels == 1), ("flair", labels > 0):
            scan = 100 + 90 * bright + rng.normal(0, 8, labels.shape)
            write_array(scan.astype(np.int16), Path(f"cases/p{index}/p{index}_{name}.nii.gz"))
    write_array((distance < 3).astype(np.uint8), Path("residual.nii.gz"))
    write_array((distance < 6).astype(np.uint8), Path("preop.nii.gz"))


def interrupt_training():
    def cancel(event):
        if event.fraction > 0.5:
            raise import_release("base.errors").Cancelled

    arguments = import_release("cli.main").build_parser().parse_args(COMMANDS["interrupted"].split())
    with contextlib.suppress(import_release("base.errors").Cancelled):
        arguments.request(arguments).run(import_release("base.progress").Progress(cancel))


def write_scene():
    host = importlib.import_module("slicer_host.driver").Host()
    panel = host.open_panel("GlioSeg")
    t1ce = host.load_volume("cases/p0/p0_t1ce.nii.gz", "T1ce")
    result = panel.logic.run(t1ce, mask="residual.nii.gz", preop_mask="preop.nii.gz")
    panel.form["t1ce"], panel.form["quality"], panel.form["result"] = t1ce, "best", result.segmentation
    segment = result.segmentation.GetSegmentation().GetSegmentIdBySegmentName("Enhancing tumor")
    voxels = np.zeros((16, 16, 16), np.uint8)
    voxels[4:9, 4:9, 4:8] = 1
    sys.modules["slicer"].util.updateSegmentBinaryLabelmapFromArray(
        voxels, result.segmentation, segment, t1ce
    )
    host.wait_until(lambda: result.edited)
    host.save_scene(Path("scene.mrb").absolute())


def main(directory, archive):
    run_command, review = import_release("cli.main").main, import_release("cohort.review")
    import_release("adaptation.designs").QUICK.options["widths"] = ADAPTATION_WIDTHS
    directory.mkdir(parents=True)
    with contextlib.chdir(directory):
        write_cases()
        importlib.import_module("cohort.cohorts").write_model(Path("base"))
        for name in "trained", "result", "cohort":
            assert run_command(COMMANDS[name].split()) == 0
        assert run_command([*COMMANDS["adapted"].split(), "--pause"]) == 0
        interrupt_training()
        review.accept(directory / "cohort", "p0")
        review.accept(directory / "cohort", "p1", "cases/p1/p1_seg.nii.gz")
        write_scene()
    with tarfile.open(archive, "w:xz") as file:
        file.add(directory, ".")
    shutil.rmtree(directory)


if __name__ == "__main__":
    main(*(Path(argument).absolute() for argument in sys.argv[1:]))
