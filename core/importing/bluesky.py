"""Crawls Bluesky over mutual follows. Each page is saved, so an interrupted crawl can resume."""

import json
import logging
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3

from core import workspace
from core.errors import UserError
from core.importing.messages import Message, tidy_name
from core.importing.readers import times
from core.importing.reading import Reading
from core.workspace import migrations

SERVICE = "https://public.api.bsky.app"
MAX_SPEAKERS = 50_000
_PAGE = 100  # entries in a page: the most that Bluesky's API allows
_MOST_FOLLOWS = 5000  # of one account, each way
_SPARE_PAGES = 100  # how far reposts may prolong the search for an account's own posts
_LONGEST_WAIT = 900  # seconds
_LARGEST = 20_000_000  # bytes in one answer
_OPTED_OUT = "!no-unauthenticated"
_METHODS = {
    "follows": "app.bsky.graph.getFollows",
    "followers": "app.bsky.graph.getFollowers",
    "feed": "app.bsky.feed.getAuthorFeed",
}
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS speakers (did TEXT UNIQUE, handle TEXT);
CREATE TABLE IF NOT EXISTS neighbours (did TEXT, list TEXT, other TEXT, handle TEXT,
    UNIQUE (did, list, other));
CREATE TABLE IF NOT EXISTS pages (did TEXT, list TEXT, cursor TEXT, count INTEGER,
    PRIMARY KEY (did, list));
CREATE TABLE IF NOT EXISTS posts (uri TEXT PRIMARY KEY, did TEXT, text TEXT, parent TEXT, root TEXT,
    time REAL);
PRAGMA user_version = {migrations.FORMATS["collection"]};
"""
log = logging.getLogger("friendshot")


class _Retry(urllib3.Retry):
    """urllib3's retry policy, which also waits until the time in Bluesky's RateLimit-Reset."""

    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float | None:
        wait = super().get_retry_after(response)
        with suppress(KeyError, ValueError):
            wait = wait or int(response.headers["RateLimit-Reset"]) - time.time()
        if wait := min(max(wait or 0, 0), _LONGEST_WAIT):
            log.info("Waiting %d seconds, as the service asks.", wait)
        return wait


_RETRY = _Retry(7, connect=2, read=2, status_forcelist=[429, *range(500, 600)], backoff_factor=1)


def path(name: str) -> Path:
    return workspace.home() / "collections" / f"{workspace.corpus_name(name)}.sqlite"


@contextmanager
def collection(name: str, service: str) -> Iterator["Collection"]:
    """Yield a corpus's `Collection`, opening or creating its SQLite file. `service` is a URL."""
    file = path(name)
    if not file.exists():
        workspace.write_file(file, b"")  # SQLite would make it readable by all
    try:
        with closing(sqlite3.connect(file)) as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            migrations.require_known("collection", version, file)
            database.executescript(_SCHEMA)
            yield Collection(database, service)
    except sqlite3.Error as error:
        raise UserError(f"Can't use {file}: {error}.") from error
    except (LookupError, TypeError, AttributeError) as error:
        raise UserError(
            f"{service} does not answer as Bluesky's lexicons say ({error!r})."
        ) from error


class Collection:
    """The accounts, follows and posts fetched from Bluesky so far, and a client to fetch more."""

    def __init__(self, database: sqlite3.Connection, service: str) -> None:
        if not service.startswith(("https://", "http://")):
            raise UserError(f"{service[:80]!r} is not a service's address, such as {SERVICE}.")
        self._database, self._service, address = database, service.rstrip("/"), urlsplit(service)
        self._sql = database.execute
        proxy = None if proxy_bypass(address.netloc) else getproxies().get(address.scheme)
        self._pool = urllib3.ProxyManager(proxy) if proxy else urllib3.PoolManager()

    def walk(self, handles: Sequence[str], speakers: int, posts: int) -> None:
        """Crawl breadth first over mutual follows from `handles`, and save what is fetched.

        Accounts are added until there are `speakers` in all, but those in `handles` always are. Of
        each, it fetches whom they follow and up to `posts` posts. A later call resumes the crawl.
        """
        if not (1 <= speakers <= MAX_SPEAKERS and posts >= 1):
            raise UserError(f"--speakers runs from 1 to {MAX_SPEAKERS:,}, and --posts starts at 1.")
        for handle in handles:
            actor = _actor(handle)
            if not (profile := self._ask("app.bsky.actor.getProfile", actor=actor)):
                raise UserError(f"Bluesky has no account {actor} to show.")
            if _opted_out(profile):
                raise UserError(
                    f"{actor} has opted out of being shown to logged-out users. Start from someone "
                    "else."
                )
            self._admit([(profile["did"], profile["handle"])], MAX_SPEAKERS)
        number = 1
        while row := self._sql("SELECT did FROM speakers WHERE rowid = ?", [number]).fetchone():
            (did,) = row
            log.info("Speaker %d of %d so far", number, self._count())
            self._fetch(did, "follows", _MOST_FOLLOWS)
            if self._count() < speakers:
                self._fetch(did, "followers", _MOST_FOLLOWS)
                mutual = (
                    "SELECT other, handle FROM neighbours WHERE did = ? "
                    "GROUP BY other HAVING count(*) = 2 ORDER BY min(rowid)"
                )
                self._admit(self._sql(mutual, [did]).fetchall(), speakers)
            self._fetch(did, "feed", posts)
            number += 1

    def read(self, reading: Reading) -> Iterator[Message]:
        """Return the saved posts as messages, and put the handles and follows into `reading`.

        A post by an account outside the crawl has no speaker, so it can only be a query or context.
        """
        posts = self._sql(
            "SELECT uri, speakers.did, text, parent, root, time FROM posts LEFT JOIN speakers "
            "USING (did) ORDER BY uri"
        )
        follows = (
            "SELECT did, other FROM neighbours "
            "WHERE list = 'follows' AND other IN (SELECT did FROM speakers)"
        )
        reading.names = dict(self._sql("SELECT did, handle FROM speakers").fetchall())
        reading.follows = self._sql(follows).fetchall()
        return (Message(*row) for row in posts)

    def _ask(self, method: str, **parameters: object) -> dict[str, Any] | None:
        """Call an API method and return its JSON, or None for an unknown account (400 or 404)."""
        url = f"{self._service}/xrpc/{method}"
        fields = {name: str(value) for name, value in parameters.items() if value}
        options: dict[str, Any] = {"retries": _RETRY, "timeout": 30, "preload_content": False}
        try:
            with self._pool.request(
                "GET", url, None, fields, {"User-Agent": "friendshot"}, **options
            ) as answer:
                if answer.status == 200:
                    return dict(json.loads(answer.read(_LARGEST)))
            if answer.status in (400, 404):
                return None
            trouble = f"it answered {answer.status}"
        except (urllib3.exceptions.HTTPError, ValueError, TypeError, RecursionError) as error:
            trouble = str(getattr(error, "reason", error))
        raise UserError(
            f"Can't get on with {self._service}: {trouble}. Run the same command later to go on."
        )

    def _count(self) -> int:
        return int(self._sql("SELECT count(*) FROM speakers").fetchone()[0])

    def _admit(self, accounts: Sequence[tuple[str, str]], most: int) -> None:
        """Add accounts, each (DID, handle), to the crawl's speakers, until those number `most`."""
        with self._database:
            for account in accounts:
                if self._count() < most:
                    self._sql("INSERT OR IGNORE INTO speakers VALUES (?, ?)", account)

    def _fetch(self, did: str, kind: str, most: int) -> None:
        """Save up to `most` of an account's "follows", "followers" or "feed", resuming if begun."""
        state = self._sql("SELECT cursor, count FROM pages WHERE did = ? AND list = ?", [did, kind])
        cursor, count = state.fetchone() or ("", 0)  # a cursor of None is the end
        for _ in range(most // _PAGE + _SPARE_PAGES):
            if cursor is None or count >= most:
                return
            page = self._ask(_METHODS[kind], actor=did, limit=_PAGE, cursor=cursor) or {kind: []}
            entries = [entry for entry in page[kind] if "reason" not in entry]  # reposts have one
            with self._database:
                for entry in entries[: most - count]:
                    if kind == "feed":
                        self._keep_posts(entry)
                    elif not _opted_out(entry):
                        values = did, kind, entry["did"], entry["handle"]
                        self._sql("INSERT OR IGNORE INTO neighbours VALUES (?, ?, ?, ?)", values)
                if count + len(entries) > most:
                    return  # the cursor stays, so that a larger --posts gets the rest of this page
                # A page can be empty and still not be the last.
                cursor, count = page.get("cursor") or None, count + len(entries)
                self._sql("REPLACE INTO pages VALUES (?, ?, ?, ?)", (did, kind, cursor, count))

    def _keep_posts(self, entry: dict[str, Any]) -> None:
        """Save a feed entry's post and its parent, unless hidden from logged-out users."""
        for post in (entry["post"], entry.get("reply", {}).get("parent", {})):
            # A parent that is deleted or blocked has no record.
            if "record" in post and not (_opted_out(post) or _opted_out(post["author"])):
                reply, author = post["record"].get("reply", {}), post["author"]["did"]
                links = (reply.get(end, {}).get("uri") for end in ("parent", "root"))
                text = str(post["record"].get("text", "")).encode(errors="ignore").decode()
                # `createdAt` is whatever its author's program claims.
                row = post["uri"], author, text, *links, times.seconds(post["indexedAt"])
                self._sql("INSERT OR IGNORE INTO posts VALUES (?, ?, ?, ?, ?, ?)", row)


def _actor(given: str) -> str:
    """Extract the handle or DID from what a user gave: either one, or a profile's or post's URL."""
    given = unquote(tidy_name(given))
    linked = re.search(r"(?:/profile/|^at://|^https?://(?=[^/]+/?$))([^/?#]+)", given)
    return (linked[1] if linked else given.rstrip("/")).removeprefix("@")


def _opted_out(view: dict[str, Any]) -> bool:
    labels = view.get("labels", ())
    return any(label["val"] == _OPTED_OUT and not label.get("neg") for label in labels)
