"""The lifecycle of `dpobs ui`, run in process."""

import signal
import socket
import tempfile
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
import requests

from dpobs.cli import main, options, ui
from dpobs.viewer import server


@pytest.fixture(autouse=True)
def _restore_signal_handlers():
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def occupied_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def list_listening_hosts(port):
    connections = psutil.Process().net_connections()
    return [entry.laddr.ip for entry in connections if entry.status == "LISTEN" and entry.laddr.port == port]


def test_command_binds_a_free_loopback_port_and_cleans_up_on_sigterm(occupied_port, tmp_path, monkeypatch, capsys):
    ports = []

    def check_server_and_terminate(seconds):
        url = capsys.readouterr().out.split()[1]
        ports.append(urlsplit(url).port)
        assert list_listening_hosts(ports[0]) == ["127.0.0.1"]
        with requests.Session() as session:
            session.trust_env = False
            assert session.get(url, timeout=120).headers["Content-Security-Policy"].startswith("default-src 'self';")
        assert [directory.stat().st_mode & 0o777 for directory in tmp_path.glob("dpobs-*")] == [0o700]
        assert callable(signal.getsignal(signal.SIGTERM))  # the default action would terminate pytest
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(server, "_DEFAULT_PORTS", [occupied_port, 0])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(ui, "time", SimpleNamespace(sleep=check_server_and_terminate))
    assert main(["ui", "--device", "cpu"]) == options.EXIT_INTERRUPTED
    assert ports[0] != occupied_port
    assert not list_listening_hosts(ports[0])
    assert not list(tmp_path.glob("dpobs-*"))


def test_occupied_port_is_an_error(run_failing_cli, occupied_port):
    assert f"port {occupied_port} cannot be bound" in run_failing_cli("ui", "--port", occupied_port)
