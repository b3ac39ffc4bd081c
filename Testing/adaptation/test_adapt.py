import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from training.phantoms import cancel_at, run_two_processes, write_cases
from training.test_train import assert_same_weights

from oncoslice.adaptation import inspection
from oncoslice.adaptation.cache import CachedScan
from oncoslice.adaptation.corrections import save_correction
from oncoslice.adaptation.plan import make_plan
from oncoslice.adaptation.request import AdaptRequest
from oncoslice.adaptation.synthetic import generate_head
from oncoslice.cli.main import main
from oncoslice.core.errors import CancelledError, InputError
from oncoslice.core.progress import SILENT
from oncoslice.imaging.io.write import write_image
from oncoslice.imaging.segment import Segment
from oncoslice.imaging.segmentation import Segmentation
from oncoslice.models import store

MANUAL = Path(__file__).parents[2] / "docs/how-to/adaptation.md"


def create_request(study, output, **changes):
    defaults = AdaptRequest(
        study / "source", "flair", study / "target", "t2", output, {"lesion": (1,)}, steps=6
    )
    return replace(defaults, **{"rounds": 1, **changes})


def test_documented_commands_never_open_target_masks(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(study / "source", "labeled")
    for case in shutil.copytree(study / "target", tmp_path / "unlabeled").iterdir():
        (case / f"{case.name}_seg.nii.gz").write_text("never opened")
    write_image(generate_head(200, "t2")[0], tmp_path / "scan.nii.gz")
    block = re.search(r"```sh\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    for line in (
        block.replace("\\\n", "")
        .replace("1,2,4", "1")
        .replace("--minutes 25", "--steps 4 --rounds 1")
        .splitlines()
    ):
        assert main(shlex.split(line)[1:]) == 0
    report = json.loads(Path("result/report.json").read_bytes())
    assert "no labels" in report["model"]["validated_on"]
    assert list(report["volumes_ml"]) == ["tumor"]
    adaptation = json.loads(Path("models/t2/report.json").read_bytes())
    assert adaptation["selection"]["reason"] in report["model"]["validated_on"]
    assert sorted(adaptation["review_order"]) == ["t0", "t1", "t2"]
    assert_same_weights(Path("models/t2"), Path("models/t2/stages", adaptation["selection"]["stage"]))
    assert not [path for path in Path("models/t2/.training").iterdir() if path.is_dir()]


def test_sdc_uda_resumes_in_each_stage_to_identical_weights(study, tmp_path):
    uninterrupted, resumed = (
        create_request(study, tmp_path / name, method="sdc", steps=8) for name in ("uninterrupted", "resumed")
    )
    result = uninterrupted.run()
    assert [row[:2] for row in result.tables["stages"].rows] == [
        ("translator", 2),
        ("baseline", 1),
        ("teacher", 2),
        ("student-1", 3),
    ]
    for text in (
        "translator: training",
        "Comparing",
        "translating",
        "teacher: training",
        "student-1: training",
    ):
        with pytest.raises(CancelledError):
            resumed.run(cancel_at(text))
    with pytest.raises(InputError, match="differs from this one in: seed"):
        replace(resumed, seed=1).run()
    resumed.run()
    assert_same_weights(uninterrupted.directory, resumed.directory)
    assert_same_weights(uninterrupted.directory / "stages", resumed.directory / "stages")
    images = inspection.inspect_translation(uninterrupted.directory, study / "source", "s1")
    scan, translated = map(sitk.GetArrayFromImage, images.values())
    assert np.array_equal(scan > 0, translated > 0)


def test_corrections_are_used_after_a_pause_and_after_completion(study, tmp_path):
    request = create_request(study, tmp_path / "corrected", install=True)
    assert "Paused" in replace(request, pause=True).run().finding
    assert not (request.directory / "card.json").exists()
    truth = generate_head(101, "t2")[1]
    save_correction(request.directory, "t1", Segmentation(truth * 7, (Segment.from_value(7, "Lesion"),)))
    with pytest.raises(CancelledError):
        request.run(cancel_at("student-1: training"))
    (cached_labels,) = (
        CachedScan(path).read()[1] for path in request.directory.glob(".training/corrected-*/1")
    )
    assert cached_labels.sum() == sitk.GetArrayViewFromImage(truth).sum()
    assert request.run().measurements["stages"][-1]["corrected_scans"] == 1

    write_image(generate_head(102, "t2")[1], request.directory / "corrections/t2.nii.gz")
    assert [stage["name"] for stage in request.run().measurements["stages"]][-2:] == [
        "student-1",
        "student-2",
    ]
    assert "The stage '" in store.open_model("corrected").card.validated_on
    store.remove_model("corrected")
    save_correction(request.directory, "t1", Segmentation(truth, (Segment.from_value(1, "Cyst"),)))
    with pytest.raises(InputError, match="has Cyst, and the model has lesion"):
        request.run()
    save_correction(request.directory, "nobody", truth)
    with pytest.raises(InputError, match=r"nobody\.seg\.nrrd is not named after a target case"):
        request.run()


def test_clicks_steer_and_labeled_cases_have_one_role(study, tmp_path):
    for role, seed in ("selection", 300), ("test", 301), ("clicked", 101):
        for name, image in zip(("t2", "seg"), generate_head(seed, "t2"), strict=True):
            write_image(image, tmp_path / role / f"p/p_{name}.nii.gz")
    truth = sitk.GetArrayFromImage(generate_head(101, "t2")[1])
    point = np.argwhere(truth).mean(axis=0)[::-1] * (-5, -5, 5)
    request = create_request(study, tmp_path / "m", steps=3, clicks={"t1": point})
    for message, changes in {
        "also selection cases": {"selection_cases": tmp_path / "test", "test_cases": tmp_path / "test"},
        "also corrected or clicked": {"test_cases": tmp_path / "clicked"},
        "outside its scan": {"clicks": {"t1": -point}},
        "not named after a target case": {"clicks": {"t9": point}},
        "names no structure": {"clicks": {"t1:cyst": point}},
    }.items():
        with pytest.raises(InputError, match=message):
            replace(request, **changes).run()
    assert not request.directory.exists()
    with pytest.raises(CancelledError):
        request.run(cancel_at("student-1: training"))
    labels = CachedScan(request.directory / ".training/fold-3/labeled/1").read()[1]
    assert (labels == 1).sum() == pytest.approx(truth.sum(), rel=0.4)

    request = replace(request, clicks={}, selection_cases=tmp_path / "selection")
    measurements = request.run().measurements
    assert measurements["stages"][-1]["clicked_scans"] == 1
    assert measurements["selection"]["basis"] == "selection_cases"
    assert store.open_model(request.directory).card.validation == {}
    tested = replace(request, test_cases=tmp_path / "test").run().measurements
    assert len(tested["stages"]) == 4 and tested["selection"]["stage"] == measurements["selection"]["stage"]
    expected = {"dice (lesion)": pytest.approx(tested["selection"]["test_dice"]["lesion"], abs=1e-4)}
    assert store.open_model(request.directory).card.validation == expected


@pytest.mark.parametrize("labels", [{"whole": (2, 4), "core": (4,)}, {"rim": (2,), "core": (4,)}])
def test_several_structures_and_thick_slices(tmp_path, labels):
    source = write_cases(tmp_path / "source", 2)
    target = write_cases(tmp_path / "target", 1, shape=(9, 36, 32), spacing=(1.0, 1.0, 4.0))
    AdaptRequest(source, "t1ce", target, "flair", tmp_path / "m", labels, steps=4, rounds=1).run()
    outputs = inspection.inspect_pseudo_labels(tmp_path / "m", target, "case0")
    assert [segment.value for segment in outputs["refined"].segments] == [2, 4]
    assert outputs["uncertainty"].GetSize() == outputs["raw"].labels.GetSize() == (32, 36, 9)


def test_invalid_input_is_rejected_before_writing(study, tmp_path):
    source, output = shutil.copytree(study / "source", tmp_path / "source"), tmp_path / "model"
    (tmp_path / "empty").mkdir()

    def assert_rejected(message, **changes):
        with pytest.raises(InputError, match=message):
            create_request(study, output, **changes).run()
        assert not output.exists()

    assert_rejected("In the source: There are no cases in", source=tmp_path / "empty")
    assert_rejected("In the target: There are no cases in", target=tmp_path / "empty")
    assert_rejected("In the target: No case has a scan named t1. There are: t2", target_image="t1")
    assert_rejected("No source mask has the label 3 that was given for 'lesion'", labels={"lesion": (1, 3)})
    assert_rejected("no structure cochlea to refine", refinement={"cochlea": "none"})
    write_image(generate_head(1, "flair")[1] * 0, source / "s1/s1_seg.nii.gz")
    assert_rejected("an empty mask: s1", source=source)
    (source / "s2/s2_seg.nii.gz").unlink()
    assert_rejected(r"s2 \(it has no mask\)", source=source)
    checked = create_request(study, output, source=source, skip_faulty=True, check_only=True).run()
    assert checked.finding.startswith("1 source and 3 target scans")


def test_presets_have_published_sizes(tmp_path):
    def plan_preset(preset, values, shape, spacing):
        labels = np.zeros(shape, np.uint16)
        for index, value in enumerate(values):
            labels[5:9, 5:15, 10 * index : 10 * index + 8] = value
        for name, array in ("mr", np.random.default_rng(0).integers(1, 99, shape, np.uint8)), ("seg", labels):
            image = sitk.GetImageFromArray(array)
            image.SetSpacing(spacing)
            write_image(image, tmp_path / preset / f"a/a_{name}.nrrd")
        data = tmp_path / preset
        request = AdaptRequest(data, "mr", data, "mr", tmp_path / "m", preset=preset, size="full")
        return make_plan(request, torch.device("cpu"), [], SILENT)

    schwannoma = plan_preset("schwannoma", (1, 2), (20, 40, 40), (0.41, 0.41, 1.5))
    assert [stage.name for stage in schwannoma.stages] == ["translator", "baseline", "teacher", "student-1"]
    assert (schwannoma.gan, schwannoma.sampling.patch) == (type(schwannoma.gan)(), (40, 224, 224))
    assert schwannoma.card.network.options["widths"] == [32, 64, 128, 256, 320, 320]
    cardiac = plan_preset("cardiac", (820, 420, 500, 205), (20, 40, 40), (1.0, 1.0, 1.0))
    assert cardiac.labeling.refinement == ["both", "specificity", "specificity", "specificity"]
    assert cardiac.card.outputs.values == (0, 820, 420, 500, 205)


def test_two_processes_adapt_with_a_time_budget(study, tmp_path):
    arguments = "adapt --source-image=flair --target-image=t2 --method=sdc --rounds=1 --minutes=0.1"
    directories = "--source", study / "source", "--target", study / "target", "-o", tmp_path
    process = run_two_processes(*arguments.split(), *directories)
    assert process.stdout.count("Report:") == 1
    assert "0.1 minutes were too few" in process.stderr
    assert store.open_model(tmp_path).card.inputs[0].name == "t2"
