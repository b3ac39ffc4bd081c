import functools
import http.server
import json
import shutil
import threading

import pytest

from oncoslice.models import store
from oncoslice.models.request import InstallRequest
from oncoslice.panels import model_chooser


@pytest.fixture
def panel(host, monkeypatch, tmp_path):
    monkeypatch.setenv("ONCOSLICE_HOME", str(tmp_path / "home"))
    panel = host.open_panel("GlioSeg")
    host.click(panel.models.details_button)
    return panel


@pytest.fixture
def archive(tmp_path):
    """A zip of the bundled model, with the card of a published one."""
    directory = shutil.copytree(store.list_models("glioma")[-1].directory, tmp_path / "site-model")
    card = json.loads((directory / "card.json").read_bytes())
    card |= {"name": "site-model", "title": "<b>Site</b>", "starter": False, "validated_on": "Our own cases"}
    (directory / "card.json").write_text(json.dumps(card))
    return shutil.make_archive(directory, "zip", tmp_path, "site-model")


def click_and_answer(host, panel, button, *answers):
    host.user.answers = list(answers)
    host.click(button)
    host.finish(panel.models.controls)


def test_install_from_file_and_remove(host, panel, archive):
    models = panel.models
    assert all(word in models.details.text for word in ("MB", "License", "Inputs: t1ce", "Validated on"))
    assert not models.remove_button.enabled
    click_and_answer(host, panel, models.controls.start_button, archive)
    assert panel.form["model"] == "site-model"
    assert "Our own cases" in models.details.text
    assert not models.notice.visible
    click_and_answer(host, panel, models.remove_button, False)
    assert panel.form["model"] == "site-model"
    click_and_answer(host, panel, models.remove_button, True)
    assert panel.form["model"] is None
    assert "Starter model" in models.notice.text


def test_published_model_is_offered_and_downloaded_only_after_asking(
    host, panel, archive, monkeypatch, tmp_path
):
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        local = f"http://127.0.0.1:{server.server_port}/site-model.zip"
        monkeypatch.setattr(model_chooser, "InstallRequest", lambda name: InstallRequest(local, name))
        assert "A published model can be downloaded" in panel.models.notice.text
        click_and_answer(host, panel, panel.models.download_button, False)
        assert "github.com" in host.user.asked[0] and "BSD-2-Clause" in host.user.asked[0]
        assert requests == []
        click_and_answer(host, panel, panel.models.download_button, True)
        server.shutdown()
    assert requests == ["/site-model.zip"]
    assert panel.models.controls.status.text.startswith("Installed raidionics")
    assert not panel.models.download_button.enabled


def test_invalid_model_file_is_rejected(host, panel, tmp_path):
    (tmp_path / "page.zip").write_text("<html>Blocked</html>")
    click_and_answer(host, panel, panel.models.controls.start_button, tmp_path / "page.zip")
    assert "page.zip" in panel.models.controls.status.text
    assert all(model.card.starter for model in store.list_models("glioma"))


def test_missing_model_disables_apply(host, panel, scans):
    host.load_volume(scans["t1ce"])
    panel.form["model"] = "a-colleagues-model"
    host.settle()
    assert not panel.controls.start_button.enabled
    assert panel.controls.status.text == "The model 'a-colleagues-model' is not installed."


def test_orientation_is_offered_only_for_model_that_states_none(host, panel, archive, tmp_path):
    assert not panel.form.fields["orientation"].widget.visible
    card = json.loads((tmp_path / "site-model/card.json").read_bytes())
    card["preprocessing"]["orientation"] = "native"
    (tmp_path / "site-model/card.json").write_text(json.dumps(card))
    click_and_answer(host, panel, panel.models.controls.start_button, str(tmp_path / "site-model/card.json"))
    panel.form["orientation"] = "RAS"
    assert (
        panel.form.fields["orientation"].widget.visible and panel.get_inference_options().orientation == "RAS"
    )
    panel.form["model"] = "glioma-starter"
    assert panel.get_inference_options().orientation == "auto"
