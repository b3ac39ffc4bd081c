"""The real panel, worker and bundled blur model, clicked as a user would."""

import numpy as np
import pytest
import slicer
from blur.files import write_dicom, write_image_file
from slicer_host.pythonqt import unwrap
from slicer_host.render import render_slice
from slicer_side.actions import click_and_wait

from oncoslice.blur.synthetic import generate_mammogram
from oncoslice.core.errors import InputError
from oncoslice.models import store


@pytest.fixture
def panel(host):
    return host.open_panel("MammoBlur")


def choose_view(host, panel, name):
    panel.view_box.currentIndex = panel.view_box.findData(name)
    unwrap(panel.view_box).activated.emit(panel.view_box.currentIndex)
    host.finish(panel.controls)


def compute_red_fraction(screenshot):
    return np.mean(screenshot[..., 0].astype(int) - screenshot[..., 2] > 30)


def test_self_test(host):
    host.load_module("MammoBlur")
    slicer.selfTests["MammoBlur"]()
    assert len(slicer.util.getNodesByClass("vtkMRMLSegmentationNode")) == 4


def test_exam_results_survive_scene_reload(host, panel, tmp_path):
    assert not panel.controls.start_button.enabled
    click_and_wait(host, panel.sample_button, panel.controls)
    click_and_wait(host, panel.controls.start_button, panel.controls)
    assert "2 of 4" in panel.results.finding.text
    assert "no real blur" in panel.results.model.text
    assert panel.view_box.currentText == "Synthetic L-MLO: blurred" and panel.chart_buttons[0].enabled
    assert compute_red_fraction(render_slice()) > 0.1

    host.save_scene(tmp_path / "scene.mrb")
    host.load_scene(tmp_path / "scene.mrb")
    choose_view(host, panel, "Synthetic L-CC")
    assert compute_red_fraction(render_slice()) == 0
    choose_view(host, panel, "Synthetic L-MLO")
    screenshot = render_slice()
    assert compute_red_fraction(screenshot[:180]) == 0 < compute_red_fraction(screenshot[260:])

    panel.form["point"] = point = host.scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")
    for position, title in (((-30, -105, 0), "probability 1.00"), ((-30, -35, 0), "probability 0.0")):
        point.AddControlPoint(position)
        click_and_wait(host, panel.chart_buttons[0], panel.controls)
        assert title in slicer.util.getNodesByClass("vtkMRMLPlotChartNode")[-2].GetTitle()

    host.user.answers = [str(tmp_path / "report")]
    click_and_wait(host, panel.results.report_button, panel.controls)
    assert (tmp_path / "report/blur.csv").read_text().count("Synthetic") == 4


def test_hanging_and_worst_window(host, panel):
    for name in ("RCC", "LCC", "RMLO", "LMLO", "Mammogram"):  # The application creates them for a layout.
        for node in (slicer.vtkMRMLSliceNode(), slicer.vtkMRMLSliceCompositeNode()):
            node.SetLayoutName(name)
            host.scene.AddNode(node)
    volumes = panel.logic.loadSample()
    exam = panel.logic.run(volumes)

    def get_center_pixel(slot, volume, x_fraction=0.5):
        node = host.scene.GetSingletonNode(slot, "vtkMRMLSliceNode")
        composite = host.scene.GetSingletonNode(slot, "vtkMRMLSliceCompositeNode")
        assert composite.GetBackgroundVolumeID() == volume.GetID()
        width, height, _ = node.GetDimensions()
        volume.GetRASToIJKMatrix(matrix := node.GetXYToRAS().NewInstance())
        return matrix.MultiplyPoint(node.GetXYToRAS().MultiplyPoint((x_fraction * width, height / 2, 0, 1)))[
            :2
        ]

    for slot, volume in zip(("LCC", "RCC", "LMLO", "RMLO"), volumes, strict=True):
        is_right = slot[0] == "R"
        chest_wall_column = is_right * volume.GetImageData().GetDimensions()[0]
        assert get_center_pixel(slot, volume, is_right) == pytest.approx((chest_wall_column, 650), abs=30)

    panel.results.select(exam)
    row = exam.rows["Synthetic R-MLO"]
    panel.show_table_row(exam, "retakes", {"file": row["file"]})
    host.finish(panel.controls)
    assert get_center_pixel("Mammogram", volumes[3]) == pytest.approx(
        (row["worst_column"], row["worst_row"]), abs=1
    )
    node = host.scene.GetSingletonNode("Mammogram", "vtkMRMLSliceNode")
    assert node.GetFieldOfView()[0] / node.GetDimensions()[0] == pytest.approx(0.1)


def test_directory_with_png_requires_pixel_size(host, panel, tmp_path):
    write_image_file(tmp_path / "moved.png", generate_mammogram(1, 0.7))
    write_dicom(tmp_path / "sharp.dcm", generate_mammogram(2))
    panel.form["scope"], panel.form["folder"] = "folder", str(tmp_path)
    click_and_wait(host, panel.controls.start_button, panel.controls)
    assert "moved.png was not assessed" in panel.results.warnings.text
    panel.form["pixel_size"] = 0.1
    click_and_wait(host, panel.controls.start_button, panel.controls)
    assert panel.view_box.currentText == "moved.png: blurred"
    assert compute_red_fraction(render_slice()) > 0.2
    panel.view_box.currentIndex = 1
    assert panel.view_box.currentText.startswith("image-")
    exam = panel.logic.run(tmp_path / "sharp.dcm")
    assert "sharp" not in exam.node.GetAttribute("OncoSlice.Blur.Sources") + exam.finding


def test_one_volume_from_console(host, tmp_path):
    logic = host.load_module("MammoBlur").MammoBlurLogic()
    volume = host.load_volume(
        write_dicom(tmp_path / "a.dcm", generate_mammogram(1, 0.7, moved_fraction=0.5), "MONOCHROME1")
    )
    result = logic.run(volume)
    assert result.regions("a") is result.segmentation
    assert result.rows["a"]["file"].startswith("image-")
    labels = slicer.util.arrayFromSegmentBinaryLabelmap(result.segmentation, "Segment_1", volume)[0]
    assert labels[900, 300] and not labels[300, 300]
    with pytest.raises(InputError, match="needs a mammogram"):
        logic.run(None)


def test_collecting_examples_and_training(host, panel, tmp_path):
    panel.form.pages.show("train")
    panel.form["train_folder"], panel.form["scope"] = str(tmp_path / "site"), "image"
    for n in range(6):
        volume = host.load_volume(
            write_dicom(tmp_path / f"{n}/a.dcm", generate_mammogram(n, 0.8, 30 * n, 0.5, size_mm=80))
        )
        panel.form["image"], panel.form["train_patient"] = volume, f"../{n}"
        panel.form["train_contour"] = panel.logic.run(volume).segmentation
        click_and_wait(host, panel.training.add_button, panel.training.controls)
    assert len(list((tmp_path / "site").glob("*/*_blur.nrrd"))) == 6
    with pytest.raises(InputError, match="in the training folder already"):
        panel.logic.addExample(volume, None, tmp_path / "site", "another")

    panel.form["train_spectra"] = "radial"
    click_and_wait(host, panel.training.controls.start_button, panel.training.controls)
    assert "Window AUROC" in panel.training.controls.status.text
    assert panel.form["model"] == "site-blur"
    assert "site's own contours" in panel.models.details.text
    store.remove_model("site-blur")
