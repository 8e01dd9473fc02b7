"""The `chat` system, against a stand-in for a server on loopback."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from core.data.corpus import Pair
from core.evaluation import results
from core.systems import chat
from friendshot import UserError


class StandIn(BaseHTTPRequestHandler):
    """Echoes the last message, after giving each of the server's `statuses` once."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers["Authorization"]
        self.server.asked.append(request | {"path": self.path, "key": key})
        status = next(self.server.statuses, 200)
        echo = {"choices": [{"message": {"content": f" so {request['messages'][-1]['content']}"}}]}
        body = json.dumps(echo if status == 200 else {"error": f"not for {key}"}).encode()
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(chat, "RETRY", chat.RETRY.new(backoff_factor=0))
    monkeypatch.delenv(chat.KEY, raising=False)
    with HTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.asked, server.statuses = [], iter(())
        address = f"http://127.0.0.1:{server.server_port}"
        server.flags = ["--corpus=town", "--system=chat", f"--endpoint={address}", "--model=Tiny"]
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_it_sends_the_prompt_and_its_own_key_and_says_so(town, stand_in, ask, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_API_KEY", "another host's")
    speaker = next(s for s in town.newcomers if town.friends(s))
    flags = [*stand_in.flags, "--speaker", speaker]
    assert ask("reply", *flags, "--context", "well", "why")["reply"] == "so (Earlier: well)\nwhy"
    assert "sends the corpus's text" in caplog.text
    monkeypatch.setenv(chat.KEY, "secret")
    ask("reply", *flags, "--friends", "none", "why")
    real, alone = stand_in.asked
    assert (real["path"], real["model"]) == ("/v1/chat/completions", "Tiny")
    assert (real["key"], alone["key"]) == (None, "Bearer secret")
    own = [turn["content"] for turn in real["messages"] if turn["role"] == "assistant"]
    assert own == [pair.response for pair in town.newcomer(speaker).support]
    assert [asked["messages"][0]["content"].count("Reply:") for asked in (real, alone)] == [5, 0]


def test_friends_replies_are_retrieved_for_each_message():
    friends = [Pair(f"about topic{n}", f"answer{n}.") for n in range(20)]
    for n in (7, 15):
        instruction = chat.prompt([], Pair(f"topic{n}?", ""), friends)[0]["content"]
        assert f"answer{n}." in instruction and f"answer{22 - n}." not in instruction


def test_it_retries_and_then_goes_on_where_it_stopped(home, town, stand_in, ask, refusal):
    stand_in.statuses = iter([200, 429, 503, 200, *[500] * 6])
    assert "run the same command" in refusal("evaluate", *stand_in.flags)
    stand_in.asked.clear()
    ask("evaluate", *stand_in.flags)
    queries = [pair.query for speaker in town.newcomers for pair in town.held_out(speaker)]
    assert len(stand_in.asked) == len(queries) - 2
    written = results.load("town").replies["chat"].written
    assert all(reply.endswith(query) for (reply,), query in zip(written, queries, strict=True))
    assert not list(home.glob("results/town/answers/*/*"))


@pytest.mark.parametrize(("status", "problem"), [(401, chat.KEY), (404, "404"), (307, "307")])
def test_a_refusal_is_not_repeated_and_shows_no_key(
    town, stand_in, refusal, monkeypatch, status, problem
):
    monkeypatch.setenv(chat.KEY, "secret")
    stand_in.statuses = iter([status])
    said = refusal("reply", *stand_in.flags, "hello")
    assert problem in said and "secret" not in said and len(stand_in.asked) == 1


def test_it_has_no_default_host(town, refusal):
    assert "--endpoint" in refusal("reply", "--corpus=town", "--system=chat", "--model=m", "hello")


def test_an_endpoint_may_be_typed_in_any_usual_way():
    for path in ("", "/", "/v1", "/v1/", "/v1/chat/completions"):
        url = chat.completions_url(f"http://127.0.0.1:8080{path}")
        assert url == "http://127.0.0.1:8080/v1/chat/completions"
    for wrong in ("127.0.0.1:8080", "http://me:secret@127.0.0.1", "http://"):
        with pytest.raises(UserError, match="Give --endpoint"):
            chat.completions_url(wrong)
