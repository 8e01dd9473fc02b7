"""The `chat` system, which prompts a model on any server that has OpenAI's chat completions.

As in PGraphRAG, the prompt has what the speaker's neighbours in the graph wrote, retrieved anew
for each message.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import urllib3

from core import workspace
from core.data.corpus import Newcomer, Pair
from core.errors import UserError
from core.systems.floors import similarities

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
_TIMEOUT = urllib3.Timeout(connect=10, read=300)  # seconds; a server may first load its model
_PATH = "/chat/completions"
_PROMPT_VERSION = 1  # raise it when the prompt changes
_RETRIEVED = 5  # friends' pairs in a prompt
_EXAMPLE, _MESSAGE = 300, 2000  # characters, so that a prompt fits a context of 4,096 tokens
_REPLY_TOKENS = 128
_INSTRUCTION = (
    "You are one person in a conversation, and no assistant. Answer the last message as you "
    "answered the others: with the same tone, spelling and length. Write only the reply."
)


class Chat:
    """With a `folder`, each answer is kept there, and is never asked for twice."""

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

    @property
    def version(self) -> str:
        """What its replies depend on. A model is the same on any server."""
        return f"{_PROMPT_VERSION} {self.model}"

    def __call__(
        self,
        newcomer: Newcomer,
        message: str,
        context: Sequence[str],
        friends_pairs: Sequence[Pair],
        seed: int,
        temperature: float,
    ) -> str:
        request = {
            "model": self.model,
            "messages": prompt(newcomer.support, Pair(message, "", tuple(context)), friends_pairs),
            "seed": seed % 2**31,  # some servers read it as a signed 32-bit number
            "temperature": temperature,
            "max_tokens": _REPLY_TOKENS,
        }
        if not self.folder:
            return self._ask(request)
        kept = self.folder / hashlib.sha256(json.dumps(request).encode()).hexdigest()[:32]
        if not kept.exists():
            workspace.write_file(kept, self._ask(request).encode(errors="replace"))
        return kept.read_bytes().decode()

    def _ask(self, request: dict[str, Any]) -> str:
        try:
            answer = self._pool.request(
                "POST", self.url, json=request, retries=RETRY, timeout=_TIMEOUT, redirect=False
            )
        except urllib3.exceptions.HTTPError as error:
            reason = getattr(error, "reason", error)
            raise self._failed(f"can't be reached ({reason})") from error
        said = answer.data.decode(errors="replace")
        said = " ".join((said.replace(self._key, "…") if self._key else said).split())[:200]
        if answer.status in (401, 403):
            raise self._failed(f"wants another key in {KEY} ({answer.status}: {said})")
        if answer.status != 200:
            raise self._failed(f"answered {answer.status} ({said})")
        try:
            reply: str = answer.json()["choices"][0]["message"]["content"].strip()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise self._failed(f"gave no reply's text ({said})") from error
        return reply

    def _failed(self, problem: str) -> UserError:
        advice = " The replies so far are kept: run the same command to go on."
        return UserError(f"{self.url} {problem}.{advice if self.folder else ''}")


def completions_url(endpoint: str) -> str:
    """From a server's address, with or without its `/v1` or the whole path."""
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
    """The friends' replies stand in the instruction, and the support set as the model's turns."""
    instruction = _INSTRUCTION
    if friends:
        nearest = np.argsort(-similarities([asked], friends)[0], kind="stable")[:_RETRIEVED]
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
