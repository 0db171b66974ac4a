"""The viewer's HTTP application, called in process without a socket."""

import json

import pytest
from starlette.requests import Request
from starlette.testclient import TestClient

from dpobs.viewer import app
from dpobs.viewer.actions import Actions

BASE_URL = "http://127.0.0.1"


@pytest.fixture(scope="module")
def actions(tmp_path_factory):
    return Actions(tmp_path_factory.mktemp("uploads"), [], "cpu", "exact")


@pytest.fixture(scope="module")
def client(actions):
    return TestClient(app.create_app(actions), BASE_URL)


def post_action(client, endpoint, options, **arguments):
    return client.post(f"/api/{endpoint}", data={"options": json.dumps(options)}, **arguments)


def test_only_static_files_are_served(client):
    assert client.get("/").status_code == 200
    assert client.get("/main.js").headers["content-type"].startswith("text/javascript")
    for path in ("/app.py", "/%2e%2e/app.py", f"/{app.__file__}"):
        assert client.get(path).status_code == 404


def test_other_host_and_origin_headers_are_rejected(client):
    assert client.get("/", headers={"Host": "other.example"}).status_code == 400
    assert post_action(client, "preview", {}, headers={"Origin": "http://other.example"}).status_code == 403
    assert "no left view" in post_action(client, "preview", {}, headers={"Origin": BASE_URL}).text


def test_request_above_the_size_limit_is_rejected(actions, monkeypatch):
    monkeypatch.setattr(app, "_MAX_REQUEST_BYTES", 1000)
    client = TestClient(app.create_app(actions), BASE_URL)
    assert post_action(client, "preview", {}, files={"left": ("left.png", bytes(1001))}).status_code == 413


@pytest.mark.parametrize(
    ("endpoint", "options", "expected"),
    [
        ("render", {"distance": 0}, "distance=0 is invalid: Input should be greater than or equal to 0.04"),
        ("render", {"obstruction": "Fense"}, "unknown obstruction 'Fense'"),
        ("sample", {"name": "Snow"}, "unknown sample 'Snow'"),
        ("restore", {"model": "unveil", "strokes": [{"points": [], "width": 1}]}, "strokes.0.points=[] is invalid"),
    ],
)
def test_invalid_option_is_named_in_the_error(client, endpoint, options, expected):
    response = post_action(client, endpoint, options)
    assert response.status_code == 400
    assert response.text.startswith(expected)


def test_error_names_the_upload_without_its_temporary_directory(client):
    response = post_action(client, "preview", {}, files={"left": ("notes.png", b"plain text")})
    assert response.text.startswith("left view notes.png: not an image")


def test_request_that_was_aborted_in_the_queue_is_not_run(client, actions, monkeypatch):
    async def report_disconnected(request):
        return True

    monkeypatch.setattr(Request, "is_disconnected", report_disconnected)
    monkeypatch.setattr(actions, "render_preset", lambda name: pytest.fail("the aborted request was run"))
    assert post_action(client, "sample", {"name": "Dirt"}).status_code == 499
