"""An empty path never means the current directory."""

import pytest

from oncoslice.core.errors import InputError
from oncoslice.panels.worker import get_worker_python

SECTIONS = {
    "GlioSeg": (lambda panel: panel.training.controls.start_button, ("train_data", "train_output")),
    "HeadNeckSeg": (lambda panel: panel.cohort.plan_button, ("cohort_cases", "cohort_output")),
    "CrossModaUDA": (lambda panel: panel.adaptation.controls.start_button, ("source", "target", "output")),
    "MammoBlur": (lambda panel: panel.controls.start_button, ("folder",)),
}
OTHER_VALUES = {"source_image": "flair", "target_image": "t2", "scope": "folder"}


@pytest.mark.parametrize("module", SECTIONS)
def test_emptied_path_box_disables_run(host, module, tmp_path):
    panel, (get_button, keys) = host.open_panel(module), SECTIONS[module]
    for key, value in (OTHER_VALUES | dict.fromkeys(keys, str(tmp_path))).items():
        if key in panel.form.fields:
            panel.form[key] = value
    for key in keys:
        for text in "", "  ":
            assert get_button(panel).enabled
            panel.form[key] = text
            assert not get_button(panel).enabled
            panel.form[key] = str(tmp_path)


def test_emptying_results_box_disables_planned_cohort(host, scans, tmp_path):
    (tmp_path / "cases.csv").write_text(f"case,t1ce,mask\na,{scans['t1ce']},{scans['mask']}")
    panel = host.open_panel("GlioSeg")
    panel.form.pages.show("cohort")
    panel.form["cohort_cases"] = str(tmp_path / "cases.csv")
    panel.form["cohort_output"] = str(tmp_path / "out")
    host.click(panel.cohort.plan_button)
    host.finish(panel.cohort.controls)
    assert panel.cohort.controls.start_button.enabled
    panel.form["cohort_output"] = ""
    assert not panel.cohort.controls.start_button.enabled


def test_emptying_worker_python_box_resets_setting(host):
    panel = host.open_panel("GlioSeg")
    for text in "python", "":
        panel.python_edit.currentPath = text
        assert get_worker_python() == text


@pytest.mark.parametrize("path", ["", "  "])
def test_logic_rejects_empty_path(host, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    glioma = host.load_module("GlioSeg").GlioSegLogic()
    adaptation = host.load_module("CrossModaUDA").CrossModaUDALogic()
    for function, *arguments in [
        (glioma.runCohort, "cases", path),
        (glioma.runCohort, path, "out"),
        (glioma.review, path),
        (glioma.train, "cases", path),
        (glioma.export, None, path),
        (glioma.saveReport, None, path),
        (adaptation.adapt, "source", "flair", "target", "t2", path),
        (adaptation.loadSample, path),
    ]:
        with pytest.raises(InputError, match="is empty"):
            function(*arguments)
    assert not list(tmp_path.iterdir())
