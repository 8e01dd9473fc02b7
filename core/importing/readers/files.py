"""Reads a file as text or as JSON, within limits."""

import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, TextIO

import chardet
import ijson

from core.errors import UserError
from core.importing.readers.exports import File

MAX_LINE = 10**7  # characters
MAX_DEPTH = 64
# What Excel and Notepad mostly save. With all to choose from, "café" comes out Greek or Baltic.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1251", "gb18030", "big5", "cp932"]
_BLOCK = 2**16  # bytes


@contextmanager
def text(file: File) -> Iterator[TextIO]:
    if not file.encoding:
        file.encoding = chardet.detect(_sample(file), include_encodings=_ENCODINGS)["encoding"]
    if not file.encoding:
        raise _not_text(file)
    try:
        with file.binary() as stream:
            yield io.TextIOWrapper(stream, file.encoding, newline="")
    except UnicodeError as error:
        raise _not_text(file) from error


def lines(file: File) -> Iterator[str]:
    with text(file) as stream:
        while line := stream.readline(MAX_LINE + 1):
            if len(line) > MAX_LINE:
                raise UserError(f"{file.name} has a line of over {MAX_LINE:,} characters.")
            yield line.removeprefix("\ufeff")


def head(file: File) -> str:
    """The start of a file, to tell its format by."""
    with text(file) as stream:
        return stream.read(2**16).removeprefix("\ufeff")


def records(file: File) -> Iterator[dict[str, Any]]:
    """The objects of a JSON array, or those on the lines of a file."""
    is_array = head(file).lstrip().startswith("[")
    found = (item for _, item in items(file, {"item"})) if is_array else _by_line(file)
    for number, record in enumerate(found, start=1):
        if not isinstance(record, dict):
            raise UserError(f"Record {number} of {file.name} is not a JSON object.")
        yield record


def items(file: File, wanted: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Streams the values at these places of a JSON file, such as "messages.item"."""
    depth, inside, builder = 0, None, ijson.ObjectBuilder()
    with text(file) as source:
        stream = SimpleNamespace(read=lambda size: source.read(size).encode(errors="replace"))
        try:
            for place, event, value in ijson.parse(stream, buf_size=2048):  # bounds a burst of [
                if inside is None and place in wanted and event != "map_key":
                    inside, builder = depth, ijson.ObjectBuilder()
                depth += event.startswith("start_") - event.startswith("end_")
                if depth > MAX_DEPTH:
                    raise _too_deep(file)
                if inside is not None:
                    builder.event(event, value)
                    if depth == inside:
                        inside = None
                        yield place, builder.value
        except ijson.JSONError as error:
            reason = str(error).strip().partition("\n")[0]
            raise UserError(
                f"{file.name} is not whole JSON ({reason}). Export it again."
            ) from error


def _sample(file: File) -> bytes:
    """The part of a file that shows its encoding: ASCII is the same in them all."""
    with file.binary() as stream:
        while (block := stream.read(_BLOCK)) and block.isascii():
            pass
        return block + stream.read(chardet.DEFAULT_MAX_BYTES)


def _by_line(file: File) -> Iterator[Any]:
    for number, line in enumerate(lines(file), start=1):
        if line.count("[") + line.count("{") > MAX_DEPTH and _nests_too_deep(line):
            raise _too_deep(file)
        try:
            if line.strip():
                yield json.loads(line)
        except ValueError as error:
            raise UserError(
                f"Line {number} of {file.name} is not JSON ({error}). Give one object on each "
                "line, or an array."
            ) from error


def _nests_too_deep(line: str) -> bool:
    depth = 0
    for found in re.finditer(r'"(?:[^"\\]|\\.)*+"?|[][{}]', line):
        depth += (found[0] in ("[", "{")) - (found[0] in ("]", "}"))
        if depth > MAX_DEPTH:
            return True
    return False


def _too_deep(file: File) -> UserError:
    return UserError(f"{file.name} nests deeper than {MAX_DEPTH} levels, which no export does.")


def _not_text(file: File) -> UserError:
    return UserError(f"Can't read {file.name} as text. Save it as UTF-8, or name its --encoding.")
