"""Diagnostics with broken packages, whose error messages contain identifiers."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from oncoslice import __version__
from oncoslice.cli.main import main
from oncoslice.installation import diagnostics, probes
from oncoslice.models.store import BUNDLED_DIRECTORY

DLL_ERROR = r'Error loading "C:\Users\Jane O Doe\site-packages\torch\lib\c10.dll" for jdoe on WARD7-PC'


def test_broken_packages_are_reported_without_identifiers(tmp_path, monkeypatch, capsys):
    for name in probes.NATIVE_PACKAGES:
        (tmp_path / f"{name.partition('.')[0]}.py").write_text(
            "raise OSError('no ' + __file__ + ' for jdoe')"
        )
    (tmp_path / "onnxruntime.py").write_text("import os; os._exit(132)")
    (tmp_path / "torch.py").write_text(f"raise OSError({DLL_ERROR!r} + '\\nin /data/Smith John')")
    model = shutil.copytree(BUNDLED_DIRECTORY / "blur-length", tmp_path / "models/Smith")
    card = json.loads((model / "card.json").read_bytes())
    (model / "card.json").write_text(json.dumps(card | {"name": "Smith", "title": "Smith"}))
    for name, value in {"PYTHONPATH": tmp_path, "ONCOSLICE_HOME": tmp_path, "LOGNAME": "jdoe"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(diagnostics.platform, "node", lambda: "ward7-pc.hospital.example")
    assert main(["diagnostics"]) == 0
    text = capsys.readouterr().out
    for expected in (
        f"OncoSlice: {__version__}",
        "numpy: OSError: no [path]numpy.py for [name]",
        "Failed with status 132.",
        "Failed with status 1. OSError: Error loading",
        "own model: spectral",
        "glioma-starter (bundled)",
    ):
        assert expected in text
    assert not [word for word in ("Jane", "jdoe", "WARD7", "Smith", tmp_path.name) if word in text]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (DLL_ERROR.partition(" for")[0], 'Error loading "[path]c10.dll"'),
        (r"Denied: '\\server\share\Jane Doe'", "Denied: '[path]'"),
        ("Denied: /home/Jane Doe", "Denied: [path]"),
    ],
)
def test_only_library_name_remains_of_path(line, expected):
    assert diagnostics._redact_line(line) == expected


def test_missing_python_is_reported(tmp_path):
    text = diagnostics.collect_diagnostics(str(tmp_path / "python"))
    assert "cannot be started" in text and tmp_path.name not in text


@pytest.mark.parametrize(("setting", "expected"), [("off", "disabled by"), ("", "available")])
def test_device_and_kernels_are_reported(monkeypatch, capsys, setting, expected):
    monkeypatch.setenv("ONCOSLICE_KERNELS", setting)
    probes.print_device()
    values = dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines())
    assert expected in values["CPU kernels"] and values["Automatic device"] in ("cpu", "cuda", "mps")


def test_installation_commands_import_only_standard_library():
    modules = "oncoslice.cli.main, oncoslice.installation.offline, oncoslice.installation.probes"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    code = f"import {modules}, oncoslice.installation.diagnostics; oncoslice.cli.main.build_parser()"
    assert subprocess.run([sys.executable, "-S", "-c", code], env=environment).returncode == 0
