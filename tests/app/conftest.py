import pytest

from app import access


@pytest.fixture(autouse=True)
def as_the_owner(monkeypatch):
    """A page that runs in this process has no request by which to know its owner."""
    monkeypatch.setattr(access, "is_owner", lambda: True)
