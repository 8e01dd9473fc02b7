"""Asks Bluesky's public API, and waits when it is told to."""

import json
import logging
import time
from contextlib import suppress
from email.message import Message
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from core.errors import UserError

SERVICE = "https://public.api.bsky.app"
_TRIES = 8
_LONGEST_WAIT = 900  # seconds
_LARGEST = 20_000_000  # bytes in one answer
log = logging.getLogger("friendshot")


class Refused(UserError):
    """The account is gone, suspended or unknown."""


def query(service: str, method: str, **parameters: object) -> dict[str, Any]:
    if not service.startswith(("https://", "http://")):
        raise UserError(f"{service[:80]!r} is not a service's address, such as {SERVICE}.")
    given = {name: value for name, value in parameters.items() if value}
    request = Request(
        f"{service.rstrip('/')}/xrpc/{method}?{urlencode(given)}",
        headers={"User-Agent": "friendshot"},
    )
    for attempt in range(_TRIES):
        try:
            with urlopen(request, timeout=30) as response:
                return dict(json.loads(response.read(_LARGEST)))
        except HTTPError as error:
            if error.code in (400, 404):
                raise Refused(
                    f"Bluesky has no account {parameters.get('actor')} to show."
                ) from None
            trouble, wait = f"it answered {error.code}", _asked_wait(error.headers)
            if error.code != 429 and error.code < 500:
                break
        except (OSError, HTTPException, ValueError, TypeError, RecursionError) as error:
            trouble, wait = str(error), 0
            if attempt >= 2:
                break
        wait = min(max(wait, 2**attempt), _LONGEST_WAIT)
        log.info("Waiting %d seconds: %s.", wait, trouble)
        time.sleep(wait)
    raise UserError(f"Can't get on with {service}: {trouble}. Run the same command later to go on.")


def _asked_wait(headers: Message) -> float:
    with suppress(TypeError, ValueError):
        return int(headers["Retry-After"])
    with suppress(TypeError, ValueError):
        return int(headers["RateLimit-Reset"]) - time.time()  # Bluesky's is a time, not a span
    return 0
