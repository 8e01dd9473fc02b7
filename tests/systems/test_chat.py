"""The `chat` system, against a stand-in for a server on loopback."""

import json
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from app import access, models
from core.cli.app import Launch
from core.data.corpus import Pair
from core.evaluation import results
from core.systems import chat
from core.systems.outside import Named
from friendshot import UserError


class StandIn(BaseHTTPRequestHandler):
    """Gives each of the server's `statuses` once, and then what its `model` makes of a request."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        key = self.headers["Authorization"]
        self.server.asked.append(request | {"path": self.path, "key": key})
        status = next(self.server.statuses, 200)
        answer = {"error": f"not for {key}"}
        if status == 200:
            answer = self.server.model(request)
            status = 400 if "error" in answer else 200
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def completion(content, finish_reason="stop"):
    return {"choices": [{"message": {"content": content}, "finish_reason": finish_reason}]}


def first_newcomer(corpus):
    return corpus.newcomer(corpus.newcomers[0])


def echo(request):
    return completion(f" so {request['messages'][-1]['content']}")


@contextmanager
def serving():
    with HTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.asked, server.statuses, server.model = [], iter(()), echo
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.flags = ["--corpus=town", "--system=chat", "--model=Tiny"]
        server.flags.append(f"--endpoint={server.address}")
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(chat, "RETRY", chat.RETRY.new(backoff_factor=0))
    monkeypatch.delenv(chat.KEY, raising=False)
    with serving() as server:
        yield server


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


@pytest.mark.parametrize(
    "content",
    [
        "<think>\nWho am I?\n</think>\n\nhi there",
        "Who am I?\n</think>\nhi there",
        "<thought>Who?</thought>hi <think>or not</think>there",
        "hi there<think>And now",
    ],
)
def test_thinking_is_no_part_of_a_reply(town, stand_in, ask, content):
    stand_in.model = lambda request: completion(content)
    assert ask("reply", *stand_in.flags, "hello")["reply"] == "hi there"


@pytest.mark.parametrize(
    "cut_off",
    [
        completion("", "length"),
        completion(None, "length"),
        completion("Well, as I was", "length"),
        {"error": "Could not finish because max_tokens or model output limit was reached."},
    ],
)
def test_a_model_that_is_cut_off_gets_more_tokens(town, stand_in, cut_off):
    stand_in.model = lambda request: echo(request) if request["max_tokens"] > 2000 else cut_off
    persona = Named("chat", None, stand_in.address, "m").open(town).persona(first_newcomer(town))
    assert [persona.reply("one"), persona.reply("two")] == ["so one", "so two"]
    assert [request["max_tokens"] for request in stand_in.asked] == [128, 1024, 8192, 8192]


@pytest.mark.parametrize(
    "answer",
    [
        completion(" "),
        completion("<think>Hm.</think>"),
        completion("On and on", "length"),
        completion("You", "content_filter"),
    ],
)
def test_what_is_no_reply_is_neither_scored_nor_kept(home, stand_in, refusal, answer):
    stand_in.model = lambda request: answer
    assert "empty or cut-off" in refusal("evaluate", *stand_in.flags)
    assert len({request["seed"] for request in stand_in.asked}) == 3
    assert not results.load("town").replies and not list(home.glob("results/town/answers/*/*"))


def test_fields_that_a_server_refuses_are_left_out_unless_that_changes_the_sampling(
    town, stand_in, ask, refusal
):
    errors = {
        "max_tokens": "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
        "temperature": "Unsupported parameter: 'temperature' is not supported with this model.",
        "seed": 'Invalid JSON payload received. Unknown name "seed": Cannot find field.',
    }
    stand_in.model = lambda request: next(
        ({"error": error} for field, error in errors.items() if field in request), echo(request)
    )
    assert ask("reply", *stand_in.flags, "hello")["reply"] == "so hello"
    first, *_, last = stand_in.asked
    assert first.keys() - last.keys() == errors.keys()
    assert last.keys() - first.keys() == {"max_completion_tokens"}
    assert "'temperature' is not" in refusal("reply", *stand_in.flags, "--temperature=0.5", "hello")


def test_a_sampling_flag_is_sent_or_refused(town, stand_in, ask, refusal):
    for flag in ("--top-k", "--strength", "--copy-limit"):
        assert f"does not take {flag}" in refusal("reply", *stand_in.flags, flag, "2", "hello")
    ask("reply", *stand_in.flags, "--temperature=0.5", "--seed=7", "hello")
    assert [(request["temperature"], request["seed"]) for request in stand_in.asked] == [(0.5, 7)]


def test_a_validation_run_leaves_a_test_runs_answers(home, stand_in, ask, refusal):
    stand_in.statuses = iter([200, 200, 404])
    refusal("evaluate", *stand_in.flags)
    kept = set(home.glob("results/town/answers/*/*"))
    ask("evaluate", *stand_in.flags, "--validation")
    assert len(kept) == 2 and set(home.glob("results/town/answers/*/*")) == kept


def test_two_servers_share_neither_answers_nor_scores(home, stand_in, ask, refusal):
    stand_in.statuses = iter([200, 200, 404])
    refusal("evaluate", *stand_in.flags)
    with serving() as other:
        other.model = lambda request: completion("another")
        shown = json.dumps(ask("evaluate", *other.flags))
    stored = results.load("town")
    assert set(map(tuple, stored.replies["chat"].written)) == {("another",)}
    assert "127.0.0.1" not in shown + repr(stored.origins)
    assert "--replace" in refusal("evaluate", *stand_in.flags)


@pytest.mark.parametrize("public", [[], ["town"]])
def test_only_the_owner_is_shown_the_servers_address(town, stand_in, monkeypatch, caplog, public):
    fields = {"system": "chat", "endpoint": stand_in.address, "model": "m"}
    arguments = Launch([fields], public).arguments()
    monkeypatch.setattr(sys, "argv", ["main.py", *arguments[arguments.index("--") + 1 :]])
    stand_in.model = lambda request: {"error": f"{stand_in.address} is busy"}
    with pytest.raises(UserError) as shown:
        models.live()["chat"].open(town).persona(first_newcomer(town)).reply("hello")
    assert ("127.0.0.1" in str(shown.value)) != access.read_only()
    assert stand_in.address in caplog.text + str(shown.value)


def test_it_has_no_default_host(town, refusal):
    assert "--endpoint" in refusal("reply", "--corpus=town", "--system=chat", "--model=m", "hello")


def test_an_endpoint_may_be_typed_in_any_usual_way():
    for path in ("", "/", "/v1", "/v1/", "/v1/chat/completions"):
        url = chat.completions_url(f"http://127.0.0.1:8080{path}")
        assert url == "http://127.0.0.1:8080/v1/chat/completions"
    for wrong in ("127.0.0.1:8080", "http://me:secret@127.0.0.1", "http://"):
        with pytest.raises(UserError, match="Give --endpoint"):
            chat.completions_url(wrong)
