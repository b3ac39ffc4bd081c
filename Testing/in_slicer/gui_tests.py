"""Do each module's whole job with mouse and key events in the Slicer application, then exit with 0 or 1.

    Slicer --testing --additional-module-paths GlioSeg ... --python-script Testing/in_slicer/gui_tests.py \
        -- [--theme dark] [--shared DIRECTORY] [--screenshots DIRECTORY] [TEST ...]

The worker's packages must be installed, or WORKER_PYTHON must name a Python that has them. Slicer reads this
file in the system's encoding, so it holds only ASCII.
"""

import argparse
import contextlib
import csv
import importlib
import json
import os
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import qt
import slicer
from scipy import ndimage

sys.path.insert(0, str(Path(__file__).resolve().parent))
import gui_data as data
import gui_driver as gui

from oncoslice.scene.folders import get_parent_folder
from oncoslice.scene.images import get_vtk_grid, get_vtk_voxels
from oncoslice.scene.segmentations import get_segment_center


def find_deepest_point(segmentation, name):
    """Return the RAS point farthest inside a segment. The centroid of a ring is outside it."""
    content = segmentation.GetSegmentation()
    segment = content.GetSegment(content.GetSegmentIdBySegmentName(name))
    layer = segment.GetRepresentation("Binary labelmap")
    depths = ndimage.distance_transform_edt(np.pad(get_vtk_voxels(layer) == segment.GetLabelValue(), 1))
    index = np.subtract(np.unravel_index(depths.argmax(), depths.shape), 1)
    return get_vtk_grid(layer).to_points(index[::-1]) * (-1, -1, 1)


class GuiTests(unittest.TestCase):
    options = None

    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(contextlib.chdir(self.directory))
        self.enterContext(mock.patch.dict(os.environ, ONCOSLICE_HOME=str(self.directory / "home")))
        widgets = importlib.import_module("oncoslice.panels.widgets")
        self.open_file = self.enterContext(mock.patch.object(widgets, "open_file"))
        slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
        slicer.app.errorLogModel().clear()

    def tearDown(self):
        if self.options.screenshots:
            gui.save_screenshot(self.options.screenshots / f"{self._testMethodName}-end.png")
        slicer.mrmlScene.Clear(0)
        slicer.app.layoutManager().resetThreeDViews()
        gui.process_events()
        self.assertEqual(gui.list_logged_errors(), [])

    def check_panel(self, name, panel, *unscrolled_widgets):
        try:
            gui.check_layout(panel, *unscrolled_widgets)
        finally:
            if self.options.screenshots:
                gui.save_screenshot(self.options.screenshots / f"{name.lower()}.png")

    def load_scans(self, module, paths):
        for path in paths.values():
            slicer.util.loadVolume(str(path), {"singleFile": True})
        return gui.open_panel(module)

    def apply(self, panel):
        gui.click("Apply")
        gui.finish(panel.controls)
        return panel.results.result

    def save_report(self, panel):
        gui.click_and_choose_directory("Save report", self.directory / "report")
        gui.finish(panel.controls)
        self.assertTrue(self.open_file.call_args.args[0].is_file())
        return json.loads((self.directory / "report/report.json").read_bytes())

    def erase(self, segmentation, name):
        """In Segment Editor, erase a stroke through a segment."""
        editor = slicer.util.getModuleWidget("SegmentEditor").editor
        self.assertIs(editor.segmentationNode(), segmentation)
        editor.setCurrentSegmentID(segmentation.GetSegmentation().GetSegmentIdBySegmentName(name))
        gui.click(slicer.util.findChild(editor, "Erase"))
        gui.drag_in_view(find_deepest_point(segmentation, name), 20)
        editor.setActiveEffect(None)

    def run_cohort(self, panel, cases):
        gui.show_tab(panel, "Cohort")
        gui.fill_form(panel, cohort_cases=cases.name, cohort_output="cohort")
        for caption in "Find cases", "Run cohort":
            gui.click(caption)
            gui.finish(panel.cohort.controls)
        self.check_panel(f"{panel.moduleName}-cohort", panel, panel.cohort.controls.start_button)
        gui.show_tab(panel, "Review")
        gui.click("Start review")
        gui.finish(review := panel.cohort.review.controls)
        self.check_panel(f"{panel.moduleName}-review", panel, panel.cohort.review.accept_button)
        return review

    def choose_stage(self, panel):
        gui.choose(panel.form.fields["stage"].widget, "Before" if self.options.shared else "After")

    def list_review_states(self, panel):
        return sorted(case.state for case in panel.cohort.review.review.cases)

    def test_glioma_case(self):
        case, _ = data.get_glioma_cases(self.options.shared, self.directory).values()
        panel = self.load_scans("GlioSeg", case)
        gui.show_tab(panel, "Case")
        self.choose_stage(panel)
        result = self.apply(panel)
        self.assertEqual(result.inputs.keys(), case.keys())
        self.check_panel("GlioSeg", panel, panel.controls.start_button, panel.results.finding)
        gui.click_row(panel.results.table_view, 0)
        volumes, folder_id = result.measurements["volumes_ml"], get_parent_folder(result.node)
        self.assertGreater(volumes["enhancing"], 0)

        name = panel.logic.focus_segments[0]
        gui.press_shortcut("2")
        gui.finish(panel.corrections.controls)
        gui.drag_in_view(find_deepest_point(result.node, name))
        gui.finish(panel.corrections.controls)
        self.assertLess(result.measurements["volumes_ml"]["enhancing"], volumes["enhancing"])
        gui.click("Undo click")
        self.assertEqual(result.measurements["volumes_ml"], volumes)

        gui.click("Edit")
        self.erase(result.node, name)
        gui.open_panel("GlioSeg")
        edited_ml = result.measurements["volumes_ml"]["enhancing"]
        self.assertLess(edited_ml, volumes["enhancing"])
        self.assertEqual(get_parent_folder(result.node), folder_id)
        self.assertAlmostEqual(self.save_report(panel)["volumes_ml"]["enhancing"], edited_ml, 3)
        gui.click_and_choose_directory("Export", self.directory / "export")
        gui.finish(panel.controls)
        self.assertTrue(list((self.directory / "export").glob("*.nii.gz")))

        finding = result.finding
        self.assertTrue(slicer.util.saveScene(str(self.directory / "scene.mrb")))
        slicer.mrmlScene.Clear(0)
        slicer.util.loadScene(str(self.directory / "scene.mrb"))
        self.check_panel("GlioSeg-restored", panel)
        self.assertEqual(panel.results.result.finding, finding)

    def test_glioma_cohort(self):
        cases = data.get_glioma_cases(self.options.shared, self.directory)
        self.choose_stage(panel := gui.open_panel("GlioSeg"))
        controls = self.run_cohort(panel, data.write_case_list(self.directory / "cases.csv", cases))
        gui.click("Edit")
        segmentation = panel.cohort.review.review.nodes.segmentation
        names = [s.GetName() for s in map(segmentation.GetSegmentation().GetNthSegment, range(3))]
        self.erase(segmentation, next(n for n in names if get_segment_center(segmentation, n) is not None))
        gui.open_panel("GlioSeg")
        for _ in cases:
            gui.click("Accept")
            gui.finish(controls)
        self.assertEqual(self.list_review_states(panel), ["accepted", "corrected"])

    def test_model_runner(self):
        case, _ = data.get_glioma_cases(self.options.shared, self.directory).values()
        panel = self.load_scans("ModelRunner", case)
        gui.choose(panel.form.fields["model"].widget, "Glioma starter")
        self.assertGreater(sum(self.apply(panel).measurements["volumes_ml"].values()), 1)
        self.check_panel("ModelRunner", panel, panel.controls.start_button, panel.results.finding)

    def test_petct_case(self):
        cases, points = data.get_petct_cases(self.options.shared, self.directory)
        panel = self.load_scans("HeadNeckSeg", cases[name := next(iter(cases))])
        gui.show_tab(panel, "Case")
        gui.click("Click in lesions")
        gui.finish(panel.controls)
        gui.drag_in_view(points[name])
        gui.finish(panel.controls)
        gui.drag_in_view(points[name], button=qt.Qt.RightButton)
        gui.click("Show")
        self.check_panel("HeadNeckSeg", panel, panel.controls.start_button, panel.results.finding)
        self.assertLess(
            np.linalg.norm(find_deepest_point(panel.results.result.node, "Lesion 1") - points[name]), 40
        )
        gui.click_row(panel.results.table_view, 0)
        self.assertEqual(len(self.save_report(panel)["lesions"]), 1)

    def test_petct_cohort(self):
        cases, points = data.get_petct_cases(self.options.shared, self.directory)
        cases = {name: case | {"point": ",".join(map(str, points[name]))} for name, case in cases.items()}
        panel = gui.open_panel("HeadNeckSeg")
        controls = self.run_cohort(panel, data.write_case_list(self.directory / "cases.csv", cases))
        gui.press_shortcut("C")
        gui.type_text("Motion artifact")
        for character in "RSA":
            gui.press_shortcut(character)
            gui.finish(controls)
        self.assertEqual({"accepted", "rejected"} - {*self.list_review_states(panel)}, set())
        with (self.directory / "cohort/cohort.csv").open(encoding="utf-8") as file:
            self.assertEqual(sum("Motion artifact" in row for row in csv.reader(file)), 1)

    def test_petct_training(self):
        cases = data.write_labeled_petcts(self.options.shared, self.directory / "cases")
        panel = gui.open_panel("HeadNeckSeg")
        gui.show_tab(panel, "Train")
        gui.fill_form(
            panel, train_data=cases.name, train_output="trained", train_labels="primary=1", train_minutes=1
        )
        gui.click("Train")
        gui.finish(panel.training.controls)
        self.check_panel("HeadNeckSeg-train", panel, panel.training.controls.start_button)
        self.assertEqual(panel.form["model"], "trained")
        chart = slicer.app.layoutManager().plotWidget(0).plotView().chart()
        last_step = slicer.util.arrayFromTableColumn(
            slicer.util.getNodesByClass("vtkMRMLTableNode")[-1], "Step"
        )[-1]
        self.assertGreaterEqual(chart.GetAxis(1).GetMaximum(), last_step)

    def test_mammograms(self):
        panel = self.load_scans("MammoBlur", data.get_mammograms(self.options.shared, self.directory))
        gui.show_tab(panel, "Case")
        self.apply(panel)
        self.check_panel("MammoBlur", panel, panel.controls.start_button, panel.results.finding)
        self.assertIn("L-MLO: blurred", map(panel.view_box.itemText, range(panel.view_box.count)))
        gui.choose(panel.view_box, "L-MLO")
        for caption in "Worst window", "Plot spectrum", "Whole exam":
            gui.finish(panel.controls)
            gui.click(caption)
        gui.finish(panel.controls)
        self.assertTrue(slicer.util.getNodesByClass("vtkMRMLPlotChartNode"))
        self.assertEqual(len(self.save_report(panel)["images"]), 4)

    def test_adaptation(self):
        labels = data.write_domains(self.options.shared, self.directory)
        panel = self.load_scans("CrossModaUDA", {"t2": next(self.directory.glob("target/*/*"))})
        gui.show_tab(panel, "Train")
        paths = {"source": "source", "target": "target", "output": "adapted"}
        gui.fill_form(panel, **paths, source_image="flair", target_image="t2", labels=labels, minutes=1)
        for name, caption in ("domains", "Compare domains"), ("train", "Adapt"):
            gui.click(caption)
            gui.finish(panel.adaptation.controls)
            self.check_panel(f"CrossModaUDA-{name}", panel, panel.adaptation.controls.start_button)
        gui.show_tab(panel, "Case")
        gui.choose(
            panel.form.fields["image"].widget,
            slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")[0].GetName(),
        )
        self.assertEqual(self.apply(panel).model["name"], "adapted")
        self.check_panel("CrossModaUDA", panel, panel.controls.start_button, panel.results.finding)
        gui.show_tab(panel, "Train")
        gui.click("Correct pseudo-labels")
        for caption in "Load pseudo-labels", "Save correction":
            gui.click(caption)
            gui.finish(panel.review.controls)
        self.assertIn("Saved", panel.review.controls.status.text)


def run_tests():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--theme", choices=("light", "dark"), default="light")
    parser.add_argument("--shared", type=Path, help="the real scans that CONTRIBUTING.md describes")
    parser.add_argument("--screenshots", type=Path, help="an existing directory for a picture of each state")
    parser.add_argument("tests", nargs="*", metavar="TEST", help="a method's name; by default, all")
    GuiTests.options = options = parser.parse_args()
    slicer.app.setAttribute(qt.Qt.AA_DontUseNativeDialogs)
    slicer.util.mainWindow().resize(1920, 1030)  # The client area of a maximized window on 1080 rows.
    gui.set_theme(options.theme)
    gui.open_panel("GlioSeg").logic.setWorkerPython(os.environ.get("WORKER_PYTHON", ""))
    suite = unittest.TestSuite(
        map(GuiTests, options.tests or unittest.TestLoader().getTestCaseNames(GuiTests))
    )
    return unittest.TextTestRunner(sys.stdout, verbosity=2).run(suite).wasSuccessful()


def main():
    is_successful = False
    try:
        is_successful = run_tests()
    finally:
        slicer.util.exit(0 if is_successful else 1)


if __name__ == "__main__":
    main()
