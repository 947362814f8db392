"""The optional namer, against a stand-in on loopback."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ratherthan import RatherthanError
from ratherthan.cli import run_command
from ratherthan.concepts.naming import vlm


def completion(text):
    return json.dumps({"choices": [{"message": {"content": text}}]}).encode()


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        reply = self.server.replies.pop(0)
        if reply == "hang":
            self.server.over.wait(10)
            return
        self.send_response(reply if isinstance(reply, int) else 200)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        try:
            for _ in range(200 if reply == "trickle" else 0):
                self.wfile.write(b" ")
                self.server.over.wait(0.05)
            self.wfile.write(reply if isinstance(reply, bytes) else b"")
        except OSError:
            pass

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.requests, server.replies, server.over = [], [], threading.Event()
        server.address = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.over.set()
        server.shutdown()


def test_it_says_where_crops_go_and_stores_the_name_but_not_the_address(server, own_gallery, capsys, monkeypatch):
    monkeypatch.setenv(vlm.KEY_VARIABLE, "secret")
    server.replies, part = [completion("<think>Hm.</think> A curved spout.")], own_gallery.concepts.all(kind="parts")[0]
    command = ["concepts", "name", "--auto", str(part.id), "--gallery", str(own_gallery.path)]
    assert run_command([*command, "--vlm", server.address, "--vlm-model", "eyes"]) == 0
    assert f"crops for each of 1 concepts to 127.0.0.1:{server.server_port}" in capsys.readouterr().err
    name = own_gallery.concepts[part.id].name
    assert (name.article, name.text) == ("a", "curved spout")
    ((path, key, body),) = server.requests
    assert (path, key, body["model"]) == ("/v1/chat/completions", "Bearer secret", "eyes")
    picture = body["messages"][0]["content"][1]["image_url"]["url"].partition(",")[2]
    assert Image.open(io.BytesIO(base64.b64decode(picture))).format == "JPEG"
    stored = (own_gallery.path / "names.json").read_text()
    assert "127.0.0.1" not in stored
    assert "secret" not in stored


@pytest.mark.parametrize(
    "reply",
    [
        "Well, let me think about what these pictures might show you",
        "<b>spout</b>",
        "=1+1",
        "a\x1b[2Jb",
        "Unknown.",
        "",
        None,
    ],
)
def test_a_reply_that_is_no_name_changes_nothing(server, own_gallery, reply):
    server.replies = [completion("a lid"), completion(reply)]
    for _ in range(2):
        (concept,) = own_gallery.concepts.name_automatically([0], vlm=server.address, vlm_model="eyes")
        assert concept.title == "lid"


@pytest.mark.parametrize(
    "failure", [500, 307, b"not JSON", b"[]", b" " * 2**19, "hang", "trickle"], ids=lambda one: str(one)[:9]
)
def test_a_failure_keeps_the_names_so_far(server, own_gallery, failure, monkeypatch):
    monkeypatch.setattr(vlm, "SECONDS", 1)
    server.replies = [completion("a lid"), failure]
    with pytest.raises(RatherthanError, match="after 1 of 3 concepts"):
        own_gallery.concepts.name_automatically([0, 1, 2], vlm=server.address, vlm_model="eyes")
    assert [concept.title for concept in own_gallery.concepts.all()[:2]] == ["lid", "concept 1"]
    assert len(server.requests) == 2


def test_a_manual_name_outranks_it(server, own_gallery):
    server.replies = [completion("a lid")]
    own_gallery.concepts.rename(0, "mine")
    assert own_gallery.concepts.name_automatically([0], vlm=server.address, vlm_model="eyes")[0].title == "mine"


@pytest.mark.parametrize(
    "options", [{"vlm": "file:///x", "vlm_model": "m"}, {"vlm_model": "m"}, {"vlm": "http://127.0.0.1/v1"}]
)
def test_it_needs_a_web_address_and_a_model(own_gallery, options):
    with pytest.raises(RatherthanError, match="Give --vlm an address"):
        own_gallery.concepts.name_automatically(**options)


@given(st.text())
def test_any_reply_gives_a_short_plain_phrase_or_nothing(reply):
    if term := vlm.term_in(reply):
        assert len(term.text) <= 61
        assert term.text.isprintable()
        assert not set(term.text) & set('<>&="`\\')
