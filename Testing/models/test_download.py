"""Downloads from a local server that drops connections and serves error pages."""

import hashlib
import shutil
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from oncoslice.cli.main import main
from oncoslice.core.errors import CancelledError, ModelError
from oncoslice.core.progress import Progress
from oncoslice.models import catalog
from oncoslice.models.request import InstallRequest
from oncoslice.models.store import open_model, remove_model


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        fault = server.faults.pop(0) if server.faults else None
        tag = f'"{hashlib.sha256(server.content).hexdigest()}"'
        is_partial = fault != "no ranges" and self.headers.get("If-Range", tag) == tag
        server.starts.append(start := int(self.headers.get("Range", "bytes=0-")[6:-1]) if is_partial else 0)
        body = b"<html>Sign in</html>" if fault in ("page", "unlabeled page") else server.content[start:]
        is_blocked = "urllib" in self.headers["User-Agent"]
        self.send_response(404 if fault == "missing" else 403 if is_blocked else 206 if start else 200)
        self.send_header("ETag", tag)
        self.send_header("Content-Type", "text/html" if fault == "page" else "application/zip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(model, tmp_path, monkeypatch):
    """A server for the only catalog entry, which is named "published"."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content = Path(shutil.make_archive(tmp_path / "tiny", "zip", model.directory)).read_bytes()
        server.requests, server.faults, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        server.starts = []
        digest = hashlib.sha256(server.content).hexdigest()
        entry = replace(catalog.CATALOG[0], name="published", url=f"{server.url}/tiny.zip", sha256=digest)
        monkeypatch.setattr(catalog, "CATALOG", (entry,))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("faults", [[], ["drop", "drop"], ["drop", "no ranges"]])
def test_download_resumes_after_dropped_connection(server, faults):
    server.faults, events = list(faults), []
    InstallRequest("published").run(Progress(events.append))
    assert open_model("published").card.validated_on == catalog.CATALOG[0].validated_on
    assert len(server.requests) == faults.count("drop") + 1 and events[0].message == "Downloading the model"


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        (["drop"] * 9, "dropped"),
        (["page"], "web page"),
        (["unlabeled page"], "SHA-256"),
        (["missing"], "404"),
    ],
)
def test_failed_download_installs_nothing(server, store, faults, message):
    server.faults = faults
    with pytest.raises(ModelError, match=message):
        InstallRequest("published").run()
    assert not list(store.iterdir())


@pytest.mark.parametrize("is_replaced", [False, True])
def test_download_resumes_in_later_installation(server, store, is_replaced):
    server.faults = ["drop"] * 4
    with pytest.raises(ModelError, match="again to resume"):
        InstallRequest(f"{server.url}/other.zip").run()
    server.content += b"\0" * is_replaced
    result = InstallRequest(f"{server.url}/other.zip").run()
    assert result.measurements["sha256"] == hashlib.sha256(server.content).hexdigest()
    assert server.starts[-1] == 0 if is_replaced else server.starts[-1] > 0.9 * len(server.content)
    assert not list(store.parent.glob("downloads/*/*"))


@pytest.mark.parametrize("algorithm", ["sha256", "sha1", "md5"])
def test_replaced_file_is_installed_only_with_its_checksum(server, monkeypatch, algorithm):
    checksums = {"sha256": None, algorithm: hashlib.new(algorithm, server.content).hexdigest()}
    monkeypatch.setattr(catalog, "CATALOG", (replace(catalog.CATALOG[0], **checksums),))
    assert InstallRequest("published").run().warnings == []
    remove_model("published")
    server.content += b"\0"
    digest = hashlib.sha256(server.content).hexdigest()
    with pytest.raises(ModelError, match=f"--sha256 {digest}"):
        InstallRequest("published").run()
    assert InstallRequest("published", sha256=digest).run().warnings[0].code == "model_file_replaced"
    assert len(server.requests) == 2  # The rejected file is not downloaded again.


def test_cancelled_download_installs_nothing(server, store):
    def cancel(_):
        raise CancelledError

    with pytest.raises(CancelledError):
        InstallRequest("published").run(Progress(cancel))
    assert not list(store.iterdir())


def test_unpublished_checksum_is_recorded_and_enforced(server, monkeypatch):
    monkeypatch.setattr(catalog, "CATALOG", (replace(catalog.CATALOG[0], sha256=None),))
    assert "No checksum is published" in InstallRequest("published").run().warnings[0]
    remove_model("published")
    server.content += b"\0"
    with pytest.raises(ModelError, match="was changed"):
        InstallRequest("published").run()


def test_command_prompts_before_download(server, monkeypatch):
    for answer, status, requests in (("", 1, 0), ("y", 0, 1)):
        monkeypatch.setattr("builtins.input", lambda _, answer=answer: answer)
        assert (main(["models", "install", "published"]), len(server.requests)) == (status, requests)


def test_download_uses_proxy_setting(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    InstallRequest("published").run()
    assert server.requests == [f"{server.url}/tiny.zip"]  # Only a proxy is sent the absolute URL.


def test_local_zip_is_identified_by_checksum(server, tmp_path):
    (tmp_path / "renamed copy.zip").write_bytes(server.content)
    assert InstallRequest(str(tmp_path / "renamed copy.zip")).run().measurements["installed"] == ["published"]
    assert not server.requests
