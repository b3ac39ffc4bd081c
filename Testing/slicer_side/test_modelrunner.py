import json
import shutil

import pytest
import slicer

from oncoslice.models import store


@pytest.fixture
def panel(host, monkeypatch, tmp_path):
    monkeypatch.setenv("ONCOSLICE_HOME", str(tmp_path / "home"))
    return host.open_panel("ModelRunner")


@pytest.fixture
def model_directory(tmp_path):
    """The bundled brain extraction, with a card that names its channel wrongly and states no orientation."""
    directory = shutil.copytree(store.BUNDLED_DIRECTORY / "brain-extraction", tmp_path / "site")
    card = json.loads((directory / "card.json").read_bytes()) | {"name": "site"}
    card["inputs"][0] |= {"name": "CT", "modality": "ct"}
    card["preprocessing"]["orientation"] = "native"
    (directory / "card.json").write_text(json.dumps(card))
    return directory


def get_selections(panel):
    fields = (field for key, field in panel.form.fields.items() if key.startswith("input"))
    return {f.label.text: f.get_value() for f in fields if f.widget.visible}


def test_selectors_follow_model_and_patient(host, panel, scans, tmp_path):
    assert get_selections(panel) == {}
    names = ("anna_t1ce", "anna_t1", "bert_t1ce", "bert_flair")
    anna_t1ce, anna_t1, bert_t1ce, bert_flair = (host.load_volume(scans["t1"], name) for name in names)
    panel.form["model"] = "glioma-starter"
    expected = {"t1ce:": bert_t1ce, "t1 (optional):": None, "flair (optional):": bert_flair}
    assert get_selections(panel).items() >= expected.items()
    panel.form["input"] = anna_t1ce
    assert panel.get_arguments()["inputs"] == {"t1ce": anna_t1ce, "t1": anna_t1}
    host.save_scene(tmp_path / "scene.mrb")
    panel.form["model"] = "brain-extraction"
    assert get_selections(panel) == {"image:": None}
    assert panel.controls.status.text == "Choose a volume for image."
    host.load_scene(tmp_path / "scene.mrb")
    assert [node.GetName() for node in panel.get_arguments()["inputs"].values()] == list(names[:2])


def test_model_is_bound_on_installation_then_run_edited_and_reported(
    host, panel, scans, model_directory, tmp_path
):
    volume, models = host.load_volume(scans["t1"]), panel.models
    host.click(models.details_button)
    models.channels_edit.text = "0=t1"
    host.user.answers = [str(model_directory / "card.json")]
    host.click(models.controls.start_button)
    host.finish(models.controls)
    assert get_selections(panel) == {"t1:": volume}
    models.orientation_box.currentIndex = models.orientation_box.findData("LPS")
    host.click(models.save_button)
    host.finish(models.controls)
    assert store.open_model("site").card.preprocessing.declared_orientation == "LPS"

    host.click(panel.controls.start_button)
    host.finish(panel.controls)
    result = panel.results.result
    (volume_ml,) = result.measurements["volumes_ml"].values()
    assert result.background is volume and result.table.GetNumberOfRows() == 1 and volume_ml > 500
    segment_id = result.segmentation.GetSegmentation().GetNthSegmentID(0)
    array = slicer.util.arrayFromSegmentBinaryLabelmap(result.segmentation, segment_id, volume)
    array[: len(array) // 2] = 0
    slicer.util.updateSegmentBinaryLabelmapFromArray(array, result.segmentation, segment_id, volume)
    host.wait_until(lambda: result.edited and sum(result.measurements["volumes_ml"].values()) < volume_ml)
    report = json.loads(
        panel.logic.saveReport(result, tmp_path / "out").with_name("report.json").read_bytes()
    )
    assert report["volumes_ml"] == result.measurements["volumes_ml"] and report["model"]["name"] == "site"


def test_model_list_is_as_wide_as_its_longest_title(panel):
    box = panel.form.fields["model"].widget
    widths = [box.fontMetrics().boundingRect(box.itemText(row)).width() for row in range(box.count)]
    assert box.view().minimumWidth > max(widths) > box.minimumSizeHint.width()
