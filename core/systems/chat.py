"""The `chat` system, which prompts a model on any server that has OpenAI's chat completions.

As in PGraphRAG, the prompt has what the speaker's neighbours in the graph wrote, retrieved anew
for each message.
"""

import hashlib
import json
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import urllib3

from core import workspace
from core.data.corpus import Newcomer, Pair
from core.data.history import Search
from core.errors import UserError

log = logging.getLogger("friendshot")

KEY = "FRIENDSHOT_CHAT_KEY"  # not OPENAI_API_KEY, which is meant for one host alone
# It waits 0, 2, 4, 8 and 16 seconds, or as long as the server asks. It follows no redirect.
RETRY = urllib3.Retry(
    5,
    connect=2,  # a wrong address should not take long to show
    allowed_methods=["POST"],
    status_forcelist=[408, 429, 500, 502, 503, 504],
    backoff_factor=1,
    raise_on_status=False,
    retry_after_max=120,
)
_PATH = "/chat/completions"
_VERSION = 2  # raise it when the prompt changes, or what counts as a reply
_RETRIEVED = 5  # friends' pairs in a prompt
_EXAMPLE, _MESSAGE = 300, 2000  # characters, so that a prompt fits a context of 4,096 tokens
_FIRST_LIMIT, _LAST_LIMIT = 128, 8192  # tokens in an answer, among which a model's thinking counts
_SEEDS = 3  # that are tried for one reply
# Some templates open the block in the prompt, so that an answer has only its end.
_THINKING = re.compile(
    r"<(think|thinking|thought)>.*?(</\1>|\Z)|\A(?:(?!<think>).)*?</think>", re.DOTALL
)
_INSTRUCTION = (
    "You are one person in a conversation, and no assistant. Answer the last message as you "
    "answered the others: with the same tone, spelling and length. Write only the reply."
)


class Chat:
    """A client for a chat model on a server. With a `folder`, it caches each reply there.

    Servers differ in the fields that they take, so one that is refused is left out from then on.
    """

    def __init__(self, endpoint: str | None, model: str | None, folder: Path | None = None) -> None:
        if not (endpoint and model):
            raise UserError(
                "chat needs a server and a model, as in `--endpoint http://127.0.0.1:11434/v1 "
                "--model llama3.2`. It sends the corpus's text there."
            )
        self.url, self.model, self.folder = completions_url(endpoint), model, folder
        key = os.environ.get(KEY, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise UserError(f"{KEY} has characters that no key has. Set it again.")
        self._key = key
        self._pool = urllib3.PoolManager(headers={"Authorization": f"Bearer {key}"} if key else {})
        self._limit = _FIRST_LIMIT
        self._refused: set[str] = set()  # fields of a request
        self._used: set[Path] = set()  # kept replies

    @property
    def version(self) -> str:
        """The prompt's version, the URL and the model, as two servers may share a model's name."""
        return f"{_VERSION} {self.url} {self.model}"

    def __call__(
        self,
        newcomer: Newcomer,
        message: str,
        context: Sequence[str],
        friends_pairs: Sequence[Pair],
        seed: int,
        temperature: float,
    ) -> str:
        messages = prompt(newcomer.support, Pair(message, "", tuple(context)), friends_pairs)
        if not self.folder:
            return self._reply(messages, seed, temperature)
        question = json.dumps([self.version, messages, seed, temperature])
        kept = self.folder / hashlib.sha256(question.encode()).hexdigest()[:32]
        if not kept.exists():
            reply = self._reply(messages, seed, temperature)
            workspace.write_file(kept, reply.encode(errors="replace"))
        self._used.add(kept)
        return kept.read_bytes().decode()

    def forget(self) -> None:
        """Delete the cached replies that this client used. Others belong to unfinished runs."""
        for kept in self._used:
            kept.unlink(missing_ok=True)

    def _reply(self, messages: list[dict[str, str]], seed: int, temperature: float) -> str:
        """Ask until a reply is whole and not empty, with more tokens and then with other seeds."""
        for offset in range(_SEEDS):
            # Some servers read the seed as a signed 32-bit number.
            sampling = {"seed": (seed + offset) % 2**31, "temperature": temperature}
            request = {"model": self.model, "messages": messages, **sampling}
            reply, finish_reason = self._completion(request)
            while finish_reason == "length" and self._limit < _LAST_LIMIT:
                self._limit *= 8
                reply, finish_reason = self._completion(request)
            if reply and finish_reason not in ("length", "content_filter"):
                return reply
        raise self._failed(
            f"gave only empty or cut-off answers to a message, in {_SEEDS} tries of up to "
            f"{self._limit:,} tokens (finish_reason: {finish_reason!s:.40}). If {self.model} "
            "thinks first, turn that off on the server, or choose another model"
        )

    def _completion(self, request: dict[str, Any]) -> tuple[str, str | None]:
        """Request a completion, and return its text without any thinking, and its `finish_reason`.

        If the server refuses an optional field, the request is sent again without it.
        """
        # Ollama ignores the newer name, and OpenAI's newer models refuse the older one.
        limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
        fields = {name: value for name, value in request.items() if name not in self._refused}
        if request["temperature"] != 1:  # only the default can be left out and still hold
            fields["temperature"] = request["temperature"]
        answer = self._post(fields | {limit: self._limit})
        body = answer.data.decode(errors="replace")
        if answer.status in (400, 422):
            if "output limit was reached" in body:  # OpenAI's, when thinking took every token
                return "", "length"
            if field := self._refused_field(body, request["temperature"]):
                log.info("%s refuses `%s`, so chat goes on without it.", self.model, field)
                self._refused.add(field)
                return self._completion(request)
        said = " ".join((body.replace(self._key, "…") if self._key else body).split())[:200]
        if answer.status in (401, 403):
            raise self._failed(f"wants another key in {KEY} ({answer.status}: {said})")
        if answer.status != 200:
            raise self._failed(f"answered {answer.status} ({said})")
        try:
            choice = answer.json()["choices"][0]
            text = _THINKING.sub("", choice["message"].get("content") or "")
            return text.strip(), choice.get("finish_reason")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise self._failed(f"gave no reply's text ({said})") from error

    def _refused_field(self, error: str, temperature: float) -> str | None:
        """The request's field that the server's error names, if a request can do without it."""
        signs = {"max_tokens": "max_completion_tokens", "seed": "seed"}
        if temperature == 1:
            signs["temperature"] = "temperature"
        named = (field for field, sign in signs.items() if re.search(rf"\b{sign}\b", error))
        return next((field for field in named if field not in self._refused), None)

    def _post(self, request: dict[str, Any]) -> urllib3.BaseHTTPResponse:
        # In seconds. A server may first load its model, and then generate four tokens a second.
        timeout = urllib3.Timeout(connect=10, read=300 + self._limit / 4)
        try:
            return self._pool.request(
                "POST", self.url, json=request, retries=RETRY, timeout=timeout, redirect=False
            )
        except urllib3.exceptions.HTTPError as error:
            reason = getattr(error, "reason", error)
            raise self._failed(f"can't be reached ({reason})") from error

    def _failed(self, problem: str) -> UserError:
        advice = " The replies so far are kept: run the same command to go on."
        return UserError(f"{self.url} {problem}.{advice if self.folder else ''}")


def completions_url(endpoint: str) -> str:
    """The URL for requests, from a server's address with or without its `/v1` or the whole path."""
    try:
        url = urllib3.util.parse_url(endpoint.strip())
    except ValueError:
        url = urllib3.util.Url()
    if url.auth or url.query:  # the address is shown in messages
        raise UserError(f"Give --endpoint no password or query. A key goes in {KEY}.")
    if url.scheme not in ("http", "https") or not url.host:
        raise UserError("Give --endpoint an address such as http://127.0.0.1:11434/v1.")
    path = (url.path or "").rstrip("/").removesuffix(_PATH) or "/v1"
    return f"{url.scheme}://{url.netloc}{path}{_PATH}"


def prompt(support: Sequence[Pair], asked: Pair, friends: Sequence[Pair]) -> list[dict[str, str]]:
    """Build the chat messages: a system prompt, the support set as turns, and then the query.

    The system prompt has the friends' pairs whose queries are most like this one.
    """
    instruction = _INSTRUCTION
    if friends:
        nearest = Search([pair.query for pair in friends]).nearest(asked.query, _RETRIEVED)
        instruction += "\n\nYour friends answered similar messages like this:" + "".join(
            f"\n\nMessage: {friends[n].query[:_EXAMPLE]}\nReply: {friends[n].response[:_EXAMPLE]}"
            for n in nearest
        )
    turns = [("system", instruction)]
    for pair in support:
        turns += [("user", pair.query[:_EXAMPLE] or "…"), ("assistant", pair.response[:_EXAMPLE])]
    earlier = "".join(f"(Earlier: {turn[:_EXAMPLE]})\n" for turn in asked.context)
    turns.append(("user", earlier + asked.query[:_MESSAGE]))
    return [{"role": role, "content": content} for role, content in turns]
