"""Tells this machine's own addresses from those that others can reach."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

_PROXIED = (
    "forwarded",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
    "via",
)


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def is_local_visit(listening_on: str | None, headers: Mapping[str, str]) -> bool:
    """Whether a request must be from this machine: all is on loopback, with no proxy between."""
    sent = {name.lower(): value for name, value in headers.items()}
    try:
        hosts = [
            urlsplit(url).hostname
            for url in (f"//{sent.get('host', '')}", sent.get("origin", "//localhost"))
        ]
    except ValueError:
        return False
    return all(map(is_loopback, [listening_on, *hosts])) and not any(
        name in sent for name in _PROXIED
    )
