"""Panels and logic classes follow the parameters that a request declares."""

from dataclasses import dataclass, replace

import pytest

from oncoslice.core.errors import InputError
from oncoslice.glioma.request import GLIOMA, GliomaRequest
from oncoslice.parameters import declare_parameter


@dataclass(frozen=True)
class ExtendedRequest(GliomaRequest):
    prior: object = declare_parameter("image", "Prior scan", "An earlier scan.")
    smooth: bool = declare_parameter("flag", "Smooth", "Smooth the result.", advanced=True)
    margin: float = declare_parameter("number", "Margin", "In mm.", default=2.0)
    mode: str = declare_parameter("choice", "Mode", "The mode.", choices={"a": "A", "b": "B"}, default="b")
    seeds: tuple = declare_parameter("point", "Seeds", "Seed points.", name="seed", multiple=True)


def test_new_parameters_reach_form_and_request(host, scans, monkeypatch):
    logic_class = host.load_module("GlioSeg").GlioSegLogic
    monkeypatch.setattr(logic_class, "spec", replace(GLIOMA, request_class=ExtendedRequest))
    volume, panel = host.load_volume(scans["t1ce"]), host.open_panel("GlioSeg")
    assert panel.logic.build_request(**panel.get_arguments()) == ExtendedRequest(volume)

    points = host.scene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode")
    points.AddControlPoint(1, 2, 3)
    values = {"prior": volume, "smooth": True, "margin": "0", "mode": "a", "seeds": points}
    for key, value in values.items():
        panel.form[key] = value
    expected = ExtendedRequest(volume, **values | {"margin": 0, "seeds": ((-1, -2, 3),)})
    assert panel.logic.build_request(**panel.get_arguments()) == expected

    panel.form["margin"] = "wide"
    host.click(panel.controls.start_button)
    assert panel.controls.status.text.startswith("Invalid Margin 'wide'")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give a point (--point R,A,S).", 'Give a point ("Points").'),
        ("Say so with --label.", 'Say so with "Tumor labels".'),
        ("Choose with --take study=NUMBER.", 'Choose with "Series filter" study=NUMBER.'),
        ("scan--roi.nii and --unknown", "scan--roi.nii and --unknown"),
    ],
)
def test_messages_name_controls_instead_of_flags(host, message, expected):
    controls = host.open_panel("HeadNeckSeg").controls
    controls.show_error(InputError(message))
    assert controls.status.text.splitlines()[0] == expected
