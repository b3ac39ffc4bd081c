"""`InstallOncoSlice.py`, and the panels' buttons for diagnostics and offline bundles."""

import runpy
import shutil
import sys

import pytest
import qt
import slicer
from slicer_host.driver import MODULES, ROOT

from oncoslice.installation import diagnostics

SETTING = "Modules/AdditionalPaths"


def create_copy(directory):
    for name in (*MODULES, "oncoslice"):
        (directory / name).mkdir(parents=True)
    shutil.copy(ROOT / "InstallOncoSlice.py", directory)
    return directory


@pytest.fixture
def run_installer(host, monkeypatch):
    def run(directory, *arguments):
        script = directory / "InstallOncoSlice.py"
        host.app.headless, host.app.status = True, None
        monkeypatch.setattr(sys, "argv", [str(script), *arguments])
        exec(script.read_text(encoding="ascii"), {"__name__": "__main__", "__file__": str(script)})
        return host.app.status, list(slicer.app.revisionUserSettings().value(SETTING) or ())

    return run


def test_installer_lists_every_module(host):
    assert sorted(runpy.run_path(str(ROOT / "InstallOncoSlice.py"))["MODULES"]) == MODULES


def test_installer_replaces_earlier_copies_and_keeps_other_paths(run_installer, tmp_path):
    old, new = create_copy(tmp_path / "old"), create_copy(tmp_path / "n\u00e9w, copy")
    (foreign := tmp_path / "other/ModelRunner").mkdir(parents=True)
    others = ["Extensions/PyTorch/lib", str(foreign), str(tmp_path / "unplugged/ModelRunner")]
    earlier = [str(root / name) for root in (old, tmp_path / "moved") for name in MODULES]
    slicer.app.revisionUserSettings().setValue(SETTING, [*earlier, *others, str(new)])
    status, paths = run_installer(new)
    assert (status, sorted(paths[:5]), paths[5:]) == (
        0,
        [(new / name).as_posix() for name in MODULES],
        others,
    )
    assert run_installer(new) == (0, paths)
    assert run_installer(old, "--uninstall") == (0, others)


def test_installer_outside_its_directory_changes_nothing(run_installer, tmp_path, capsys):
    shutil.copy(ROOT / "InstallOncoSlice.py", tmp_path)
    assert run_installer(tmp_path) == (1, [])
    assert "Extract the whole zip" in capsys.readouterr().err
    assert run_installer(tmp_path, "--unknown") == (2, [])


def test_diagnostics_from_button_and_headless_script(host, headless, monkeypatch, capsys):
    monkeypatch.setattr(diagnostics, "PROBES", {"Worker's Python": "print_python"})
    controls = host.open_panel("ModelRunner").installation.controls
    controls.start_button.click()
    host.finish(controls)
    text = qt.QApplication.clipboard().text()
    assert "Slicer: 5.12.4" in text and "Python: 3.12" in text
    assert (headless("diagnostics"), capsys.readouterr().out) == (0, f"{text}\n")


def test_bundle_button_shows_error_of_worker(host, tmp_path):
    buttons = host.open_panel("ModelRunner").installation
    host.user.answers = [tmp_path]
    buttons.bundle_button.click()
    host.finish(buttons.controls)
    assert "is not an offline bundle" in buttons.controls.status.text
