"""Only loopback is ever bound or contacted. Other addresses appear as text, in headers and settings."""

import signal
import socket
import subprocess
import sys

import httpx
import pytest
from fastapi.testclient import TestClient

from ratherthan import RatherthanError
from ratherthan.cli import run_command
from ratherthan.web.app import create_app
from ratherthan.web.guard import Access


def in_process(gallery, access, host="localhost"):
    """A client that calls the application directly, with no socket."""
    return TestClient(create_app(gallery, access), headers={"Host": host})


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "lab.example", "127.0.0.1.example"])
def test_any_address_but_loopback_needs_a_token(host):
    with pytest.raises(RatherthanError, match="--token"):
        Access(host)
    with pytest.raises(RatherthanError, match="--token"):
        Access(aliases=[host])
    with pytest.raises(RatherthanError, match="empty"):
        Access(host, "")
    assert Access(host, "secret").host == host


def test_the_command_refuses_before_it_listens(monkeypatch, capsys):
    monkeypatch.delenv("RATHERTHAN_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it tried to listen"))
    assert run_command(["serve", "--gallery", "nowhere", "--host", "0.0.0.0"]) == 2
    assert "--token" in capsys.readouterr().err


def test_every_path_needs_the_token(gallery):
    client = in_process(gallery, Access("0.0.0.0", "s3cret"))
    for path in "/", "/api/gallery", "/api/images/0/thumbnail", "/static/explorer.js", "/openapi.json":
        assert client.get(path).status_code == 401
        assert client.get(path, params={"token": "s3creté"}).status_code == 401
        assert client.get(path, headers={"Authorization": "Bearer s3cre"}).status_code == 401
        assert client.get(path, headers={"Authorization": "Bearer s3cret"}).status_code == 200
    assert client.patch("/api/concepts/0", json={}).status_code == 401


def test_the_token_in_an_address_becomes_a_cookie(gallery):
    client = in_process(gallery, Access(token="s3cret"))
    response = client.get("/concepts?token=s3cret&kind=groups", follow_redirects=False)
    assert response.headers["location"] == "/concepts?kind=groups"
    assert "HttpOnly" in response.headers["set-cookie"]
    assert "s3cret" not in response.headers["set-cookie"]
    cookie = response.headers["set-cookie"].partition(";")[0]
    assert client.get("/api/gallery", headers={"Cookie": cookie}).status_code == 200
    assert client.get("/api/gallery", headers={"Cookie": cookie + "0"}).status_code == 401


def test_a_foreign_host_is_refused(gallery):
    def answered(access, hosts):
        client = in_process(gallery, access)
        return [host for host in hosts if client.get("/api/gallery?token=t", headers={"Host": host}).is_success]

    own = ["localhost:8000", "127.0.0.1:9", "[::1]:8000", "LOCALHOST"]
    foreign = ["other.example", "localhost.other.example", "other.example@localhost", "localhost/x", "localhost:x", ""]
    shared = ["192.0.2.7:8000", "lab.example"]
    assert answered(Access(), own + foreign + shared) == own
    assert answered(Access("0.0.0.0", "t", ["lab.example"]), own + foreign + shared) == own + shared


def test_a_foreign_origin_is_refused(served):
    client = in_process(served, Access(), "localhost:8000")
    for origin in "http://other.example", "http://localhost:8001", "null":
        assert client.patch("/api/concepts/0", json={"name": "x"}, headers={"Origin": origin}).status_code == 403
    assert served.concepts[0].name is None
    assert client.patch("/api/concepts/0", json={"name": "x"}, headers={"Origin": "http://localhost:8000"}).is_success
    embedded = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}
    assert client.get("/api/images/0/thumbnail", headers=embedded).status_code == 403
    assert client.get("/", headers=embedded | {"Sec-Fetch-Dest": "document"}).status_code == 200


def test_no_path_leads_to_a_file(client, served):
    (outside := served.path.parent / "outside.png").write_bytes(client.get("/api/images/0/thumbnail").content)
    paths = ["/static/%2e%2e/app.py", "/static/..%2fapp.py", f"/static/{outside}", "/images/..%2foutside.png"]
    for path in [*paths, "/gallery.json", "/api/explanations/outside.png"]:
        assert client.get(path).status_code == 404, path
    assert client.get("/api/explanations/0", params={"near_miss": str(outside)}).status_code == 422


def test_a_port_in_use_is_one_line(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert run_command(["serve", "--gallery", "nowhere", "--port", str(taken.getsockname()[1])]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "is in use" in line


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_the_command_serves_on_loopback_and_stops_on_ctrl_c(gallery):
    command = [sys.executable, "-m", "ratherthan", "serve", "--gallery", gallery.path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:")
            assert httpx.get(address, timeout=60, trust_env=False).status_code == 200
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.wait(60), len(server.stderr.readlines())) == (0, 1)
