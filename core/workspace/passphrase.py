"""The owner's passphrase, and which visits to the app must give it: those from other machines."""

import hmac
import ipaddress
import os
import secrets
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from core import workspace
from core.errors import UserError

VARIABLE = "FRIENDSHOT_PASSPHRASE"
TICKET_SECONDS = 12 * 3600
_LONGEST_WAIT = 30
_MAKING = threading.Lock()
_PROXY_HEADERS = {"forwarded", "via", "x-real-ip"}  # and any that begins with x-forwarded-


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def is_local_visit(listening_on: str | None, headers: Mapping[str, str]) -> bool:
    """Whether a request is surely local: server, Host and Origin are loopback, with no proxy."""
    sent = {name.lower(): value for name, value in headers.items()}
    try:
        hosts = [
            urlsplit(url).hostname
            for url in (f"//{sent.get('host', '')}", sent.get("origin", "//localhost"))
        ]
    except ValueError:
        return False
    is_proxied = any(name in _PROXY_HEADERS or name.startswith("x-forwarded-") for name in sent)
    return all(map(is_loopback, [listening_on, *hosts])) and not is_proxied


def current() -> str:
    """The passphrase in the environment, else the workspace's, which is made on first use."""
    return os.environ.get(VARIABLE) or _secret(workspace.home() / "passphrase")


def announcement() -> str:
    if os.environ.get(VARIABLE):
        return f"The owner's passphrase is that in {VARIABLE}."
    return f"The owner's passphrase is {current()} (kept in {workspace.home() / 'passphrase'})."


def ticket(until: int | None = None) -> str:
    """Sign a token that proves the passphrase was given, valid to `until` or for 12 hours."""
    until = int(time.time()) + TICKET_SECONDS if until is None else until
    key = _secret(workspace.home() / "ticket-key") + current()  # no offline guessing from a token
    return f"{until}.{hmac.new(_bytes(key), str(until).encode(), 'sha256').hexdigest()}"


def is_valid(shown: str) -> bool:
    """Whether `shown` is an unexpired `ticket` for the current passphrase."""
    until = shown.partition(".")[0][:12]
    fresh = until.isascii() and until.isdecimal() and int(until) > time.time()
    return fresh and hmac.compare_digest(_bytes(shown), _bytes(ticket(int(until))))


class Door:
    """Checks passphrases. A wrong one delays everyone, as a guesser can open many sessions."""

    def __init__(self) -> None:
        self._lock, self._wrong, self._next = threading.Lock(), 0, 0.0

    def open(self, attempt: str) -> str:
        """Return a `ticket` for the right passphrase. A wrong or too early try raises UserError."""
        with self._lock:
            if (wait := self._next - time.monotonic()) > 0:
                raise UserError(f"A wrong try was just made. Wait {wait + 1:.0f} seconds.")
            if hmac.compare_digest(_bytes(attempt.strip()), _bytes(current().strip())):
                self._wrong = 0
                return ticket()
            self._next = time.monotonic() + min(2**self._wrong, _LONGEST_WAIT)
            self._wrong = min(self._wrong + 1, 10)
            raise UserError("That is not the passphrase.")


def _secret(path: Path) -> str:
    with _MAKING:
        if not (path.exists() and path.read_bytes().strip()):
            made = "-".join(secrets.token_hex(3) for _ in range(4))
            workspace.write_file(path, made.encode())
        return path.read_text("utf-8").strip()


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
