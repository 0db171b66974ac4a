"""Model resolution and downloads. Every request goes to a loopback server that the test starts."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch

import dpobs
from dpobs.cli import main
from dpobs.io.weights import read_weights
from dpobs.zoo import resolve
from dpobs.zoo.publish import publish_weights


class Request(NamedTuple):
    method: str
    path: str
    authorization: str | None


class MirrorHandler(BaseHTTPRequestHandler):
    """Serves `server.files` at /BEHAVIOR/.../FILENAME, where BEHAVIOR is "valid" or selects a fault.

    The first requests of each method fail as `server.transient_faults[method]` lists: with a status, "disconnect"
    before the headers, or "truncated".
    """

    def do_HEAD(self):
        self.send_headers()

    def do_GET(self):
        self.wfile.write(self.send_headers())

    def send_headers(self):
        """Send the status line and the headers, and return the body."""
        self.server.requests.append(Request(self.command, self.path, self.headers.get("Authorization")))
        _, behavior, *_, filename = self.path.split("/")
        body = self.server.files.get(filename, b"")
        if faults := self.server.transient_faults.get(self.command):
            behavior = faults.pop(0)
        if behavior == "disconnect":
            return b""
        if behavior == "redirect":
            self.send_response(302)
            self.send_header("Location", f"/valid/{filename}")
        elif behavior.isdecimal():
            body = b"Try again later"
            self.send_response(int(behavior))
            self.send_header("Retry-After", self.server.retry_after)
        else:
            self.send_response(404 if not body or behavior == "missing" else 200)
        if behavior == "corrupt":
            body = body[:-1] + b"?"
        elif behavior == "oversized" or (behavior == "undeclared" and self.command == "GET"):
            body *= 2
        if behavior != "undeclared" or self.command == "HEAD":
            self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"etag"')  # the Hub client requires this header and the next
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()
        return body[: len(body) // 2] if behavior == "truncated" else body

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def mirror_directory(tiny_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("mirror")
    publish_weights(tiny_run / "latest.safetensors", directory / "tiny.safetensors", "dprrn_compact")
    return directory


@pytest.fixture
def server(mirror_directory):
    with ThreadingHTTPServer(("127.0.0.1", 0), MirrorHandler) as server:
        server.files = {path.name: path.read_bytes() for path in mirror_directory.iterdir()}
        server.requests = []
        server.transient_faults = {}
        server.retry_after = "0"
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def hub_server(server, monkeypatch):
    """`server` as the Hugging Face Hub. A repository's owner selects the handler's behavior."""
    url_template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.url)
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", url_template)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    # The host's value overrides that of dpobs, and the HTTP client overflows above 2**31 ms.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 30)
    monkeypatch.delenv("HF_HUB_ETAG_TIMEOUT", raising=False)
    monkeypatch.setenv("HF_TOKEN", "test-token")
    return server


@pytest.fixture(autouse=True)
def zoo_entries(mirror_directory, tmp_path, monkeypatch):
    """The entries that replace the shipped index. The cache is empty, and no mirror is set."""
    entries = json.loads((mirror_directory / "index.json").read_text())["models"]
    monkeypatch.setattr(resolve, "load_shipped_index", lambda: {"models": dict(entries)})
    monkeypatch.setenv("DPOBS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DPOBS_ZOO_URL", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.chdir(tmp_path)
    return entries


@pytest.fixture(autouse=True)
def retry_delays(monkeypatch):
    """The seconds that the retries would have slept."""
    delays = []
    fake_time = SimpleNamespace(sleep=delays.append)
    monkeypatch.setattr("tenacity.nap.time", fake_time)
    monkeypatch.setattr("huggingface_hub.file_download.time", fake_time)
    monkeypatch.setattr("huggingface_hub.utils._http.time", fake_time)
    return delays


@pytest.fixture
def run_failing_get(capfd):
    """Runs `dpobs zoo get NAME`, which must fail, and returns all of stderr, including the download log."""

    def run(name):
        assert main(["zoo", "get", name]) == 1
        return capfd.readouterr().err

    return run


def list_cached_files(tmp_path):
    return [path for path in tmp_path.glob("cache/*") if path.suffix != ".lock"]


@pytest.mark.parametrize("behavior", ["valid", "redirect"])
def test_weights_are_downloaded_again_only_if_cache_is_corrupt(server, monkeypatch, cli, pair, behavior):
    monkeypatch.setenv("DPOBS_ZOO_URL", f"{server.url}/{behavior}/")
    assert dpobs.load("tiny")(*pair).image.shape == pair[0].shape
    request_count = len(server.requests)

    cache_path = Path(cli("zoo", "get", "tiny").strip())
    assert len(server.requests) == request_count
    assert cache_path.read_bytes() == server.files["tiny.safetensors"]

    cache_path.write_bytes(b"corrupt")
    assert resolve.fetch_weights("tiny").read_bytes() == server.files["tiny.safetensors"]


FAULTS = [
    ("corrupt", "SHA-256"),
    ("missing", "HTTP status 404"),
    ("oversized", "larger than"),
    ("undeclared", "larger than"),  # oversized, without a Content-Length
]


@pytest.mark.parametrize(("behavior", "cause"), [*FAULTS, ("truncated", "download failed")])
def test_failed_download_caches_nothing_and_hides_password(
    server, monkeypatch, run_failing_get, tmp_path, behavior, cause
):
    monkeypatch.setenv("DPOBS_ZOO_URL", f"{server.url}/{behavior}".replace("//", "//user:secret@"))
    stderr = run_failing_get("tiny")
    assert cause in stderr
    assert "secret" not in stderr
    assert not list_cached_files(tmp_path)


@pytest.mark.parametrize("fault", ["429", "503", "disconnect", "truncated"])
@pytest.mark.parametrize("mirror", ["{url}/valid", "hf://valid/weights"])
def test_download_is_retried_after_transient_fault(hub_server, monkeypatch, mirror, fault):
    hub_server.transient_faults = {"HEAD": [fault], "GET": [fault, fault]}
    monkeypatch.setenv("DPOBS_ZOO_URL", mirror.format(url=hub_server.url))
    assert resolve.fetch_weights("tiny").read_bytes() == hub_server.files["tiny.safetensors"]
    assert [request.method for request in hub_server.requests].count("GET") == 3


@pytest.mark.parametrize(
    ("status", "retry_after", "expected_delays"),
    [
        ("503", "invalid", [0.5, 1, 2, 4]),
        ("429", "3", [3, 3, 3, 4]),
        ("429", "86400", [60, 60, 60, 60]),
        ("403", "3", []),
    ],
)
def test_retries_back_off_and_stop(
    server, monkeypatch, run_failing_get, retry_delays, status, retry_after, expected_delays
):
    server.retry_after = retry_after
    monkeypatch.setenv("DPOBS_ZOO_URL", f"{server.url}/{status}")
    assert f"HTTP status {status}" in run_failing_get("tiny").splitlines()[-1]
    assert retry_delays == expected_delays


@pytest.mark.parametrize("mirror", ["{url}/valid", "hf://valid/weights"])
def test_offline_mode_sends_no_request(hub_server, zoo_entries, monkeypatch, run_failing_get, mirror):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("DPOBS_ZOO_URL", mirror.format(url=hub_server.url))
    zoo_entries["upstream"] = {"url": f"{hub_server.url}/valid/gen.pkl", "architecture": "attgan"}
    for name in ("tiny", "upstream", "mirror_only"):
        assert "HF_HUB_OFFLINE" in run_failing_get(name)
    assert hub_server.requests == []


def test_offline_mode_allows_directory_mirror(mirror_directory, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("DPOBS_ZOO_URL", str(mirror_directory))
    assert resolve.fetch_weights("tiny").read_bytes() == (mirror_directory / "tiny.safetensors").read_bytes()


def test_disabled_implicit_token_is_not_sent(hub_server):
    environment = {
        "DPOBS_ZOO_URL": "hf://valid/weights",
        "HF_ENDPOINT": hub_server.url,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "0",
    }
    subprocess.run([sys.executable, "-m", "dpobs", "zoo", "get", "tiny"], env=os.environ | environment, check=True)
    assert {request.authorization for request in hub_server.requests} == {None}


def test_deeply_nested_mirror_index_gets_one_line_error(tmp_path, monkeypatch, run_failing_cli):
    (tmp_path / "index.json").write_text("[" * 200_000)
    monkeypatch.setenv("DPOBS_ZOO_URL", str(tmp_path))
    assert "is not an index" in run_failing_cli("zoo", "get", "mirror_only")


def test_error_without_mirror_explains_how_to_get_weights(run_failing_get):
    stderr = run_failing_get("tiny")
    assert "DPOBS_ZOO_URL" in stderr
    assert "dpobs train dprrn_compact" in stderr


def test_misspelled_model_name_gets_suggestion(run_failing_get):
    assert "did you mean 'tiny'" in run_failing_get("tinny")


def test_checkout_takes_precedence_over_mirror_if_hash_matches(mirror_directory, tmp_path, monkeypatch):
    shutil.copytree(mirror_directory, tmp_path / "checkpoints")
    checkout_path = tmp_path / "checkpoints/tiny.safetensors"
    monkeypatch.setenv("DPOBS_ZOO_URL", str(mirror_directory))
    assert resolve.fetch_weights("tiny") == checkout_path
    checkout_path.write_bytes(b"unrelated weights")
    assert [resolve.fetch_weights("tiny")] == list_cached_files(tmp_path)


def test_hub_download_sends_user_token(hub_server, monkeypatch):
    monkeypatch.setenv("DPOBS_ZOO_URL", "hf://valid/weights")
    assert resolve.fetch_weights("tiny").read_bytes() == hub_server.files["tiny.safetensors"]
    path = "/valid/weights/resolve/main/tiny.safetensors"
    assert hub_server.requests == [("HEAD", path, "Bearer test-token"), ("GET", path, "Bearer test-token")]


@pytest.mark.parametrize(("behavior", "cause"), FAULTS)
def test_failed_hub_download_caches_nothing(hub_server, monkeypatch, run_failing_get, tmp_path, behavior, cause):
    monkeypatch.setenv("DPOBS_ZOO_URL", f"hf://{behavior}/weights")
    stderr = run_failing_get("tiny")
    assert cause in stderr
    assert "test-token" not in stderr
    assert not list_cached_files(tmp_path)


@pytest.mark.parametrize("mirror", ["hf://lab/weights/checkpoints", "hf://lab/my--weights"])
def test_malformed_hub_repository_is_rejected(hub_server, monkeypatch, run_failing_get, mirror):
    monkeypatch.setenv("DPOBS_ZOO_URL", mirror)
    assert "hf://OWNER/NAME" in run_failing_get("tiny")


def test_concurrent_processes_download_mirror_only_model_once(server, monkeypatch):
    # The subprocesses read the real shipped index, which has no entry "tiny".
    monkeypatch.setenv("DPOBS_ZOO_URL", f"{server.url}/valid")
    command = [sys.executable, "-m", "dpobs", "zoo", "get", "tiny"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    (cache_path,) = {process.communicate()[0].strip() for process in processes}
    assert Path(cache_path).read_bytes() == server.files["tiny.safetensors"]
    assert [request.path for request in server.requests].count("/valid/tiny.safetensors") == 1


def test_mirror_entries_with_url_or_path_are_ignored(server, zoo_entries, tmp_path, monkeypatch, run_failing_get):
    entries = {
        "remote": {"url": f"{server.url}/valid/tiny.safetensors", "architecture": "dprrn"},
        "../parent": zoo_entries["tiny"],
    }
    (tmp_path / "index.json").write_text(json.dumps({"format_version": 1, "models": entries}))
    monkeypatch.setenv("DPOBS_ZOO_URL", str(tmp_path))
    for name in entries:
        assert "unknown model" in run_failing_get(name)
    assert server.requests == []


def serialize_checkpoint(state_dict, as_zip):
    """Return `state_dict` in torch's legacy format, optionally inside a zip archive laid out like big-lama.zip."""
    checkpoint = io.BytesIO()
    torch.save(state_dict, checkpoint, _use_new_zipfile_serialization=False)
    if not as_zip:
        return checkpoint.getvalue()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("big/config.yaml", "")
        archive.writestr("big/models/best.ckpt", checkpoint.getvalue())
    return buffer.getvalue()


@pytest.mark.parametrize("filename", ["gen.pkl", "weights.zip"])
def test_upstream_checkpoint_is_verified_converted_and_cached(
    reference, server, zoo_entries, run_failing_get, tmp_path, filename
):
    state_dict, _ = reference("attgan")
    content = serialize_checkpoint(state_dict, as_zip=filename.endswith(".zip"))
    server.files[filename] = content
    zoo_entries["upstream"] = {"url": f"{server.url}/valid/{filename}", "architecture": "attgan", "blob_id": "0" * 40}
    assert "blob ID does not match" in run_failing_get("upstream")
    assert not list_cached_files(tmp_path)

    zoo_entries["upstream"]["blob_id"] = hashlib.sha1(f"blob {len(content)}\0".encode() + content).hexdigest()
    tensors = read_weights(resolve.fetch_weights("upstream")).tensors
    first_tensor = next(iter(state_dict.values()))
    assert any(torch.equal(tensor, first_tensor) for tensor in tensors.values())
    assert [resolve.fetch_weights("upstream")] == list_cached_files(tmp_path)
    assert len(server.requests) == 2
