"""Opens the files of an export, within limits: folders, archives, text and JSON."""

import gzip
import io
import json
import re
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

import chardet
import ijson
import zstandard

from core.errors import UserError

MAX_FILE = 2 * 10**9  # bytes
MAX_UNPACKED = 8 * 10**9
MAX_RATIO = 500  # unpacked over packed, once past 100 MB; text packs about tenfold
MAX_MEMBERS = 500_000
MAX_LINE = 10**7  # characters
MAX_DEPTH = 64
PACKED = (".zst", ".gz")
# What Excel and Notepad mostly save. With all to choose from, "café" comes out Greek or Baltic.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1251", "gb18030", "big5", "cp932"]
_BROKEN = (zipfile.BadZipFile, gzip.BadGzipFile, zstandard.ZstdError, zlib.error, EOFError)


def listing(path: Path, *suffixes: str) -> list[Path]:
    """The file itself, or a folder's files that have one of these suffixes, packed or not."""
    if not path.is_dir():
        return [path]
    found = (file for file in path.rglob("*") if file.is_file())
    shown = (
        f for f in found if not re.search(r"(^|/)(\.|~\$|__MACOSX)", f.relative_to(path).as_posix())
    )
    return sorted(file for file in shown if not suffixes or suffix(file) in suffixes)


def suffix(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in PACKED else path).suffix.lower()


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A ZIP archive as a folder that lasts for the block, and anything else as it is."""
    if path.suffix.lower() != ".zip" or path.is_dir():
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="friendshot-") as folder:
        with opened_zip(path) as archive:
            # It strips ".." and roots from names, makes no links, and stops at the declared sizes.
            archive.extractall(folder)
        yield Path(folder)


@contextmanager
def opened_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if len(members) > MAX_MEMBERS:
                raise UserError(
                    f"{path.name} has over {MAX_MEMBERS:,} files. Export a shorter period."
                )
            _check_unpacked(path, sum(member.file_size for member in members))
            yield archive
    except (*_BROKEN, RuntimeError) as error:  # the last is for a password, or a method it lacks
        raise UserError(f"Can't unpack {path.name}: {error}. Save it again.") from error


@contextmanager
def text(path: Path, encoding: str | None = None, is_json: bool = False) -> Iterator[TextIO]:
    check_size(path)
    try:
        with _binary(path) as stream:
            if is_json or path.suffix.lower() in PACKED:
                encoding = encoding or json.detect_encoding(stream.peek(4)[:4])
            file = io.TextIOWrapper(stream, encoding or _encoding(path), newline="")
            yield file
    except _BROKEN as error:
        raise UserError(f"Can't unpack {path.name}: {error}. Get it again.") from error
    except UnicodeError as error:
        raise _not_text(path) from error


def lines(path: Path, encoding: str | None = None, is_json: bool = False) -> Iterator[str]:
    with text(path, encoding, is_json) as file:
        while line := file.readline(MAX_LINE + 1):
            if len(line) > MAX_LINE:
                raise UserError(f"{path.name} has a line of over {MAX_LINE:,} characters.")
            yield line.removeprefix("\ufeff")


def head(path: Path) -> str:
    """The start of a JSON file, to tell its format by."""
    with text(path, is_json=True) as file:
        return file.read(2**16)


def records(path: Path, encoding: str | None = None) -> Iterator[dict[str, Any]]:
    """The objects of a JSON array, or those on the lines of a file."""
    with text(path, encoding, is_json=True) as file:
        is_array = file.read(4096).lstrip("\ufeff \t\r\n").startswith("[")
    found = (
        (item for _, item in items(path, {"item"}, encoding))
        if is_array
        else _by_line(path, encoding)
    )
    for number, record in enumerate(found, start=1):
        if not isinstance(record, dict):
            raise UserError(f"Record {number} of {path.name} is not a JSON object.")
        yield record


def items(
    path: Path, wanted: Collection[str], encoding: str | None = None
) -> Iterator[tuple[str, Any]]:
    """Streams the values at these places of a JSON file, such as "messages.item"."""
    depth, inside, builder = 0, None, ijson.ObjectBuilder()
    with text(path, encoding, is_json=True) as file:
        stream = SimpleNamespace(read=lambda size: file.read(size).encode(errors="replace"))
        try:
            for place, event, value in ijson.parse(stream, buf_size=2048):  # bounds a burst of [
                if inside is None and place in wanted and event != "map_key":
                    inside, builder = depth, ijson.ObjectBuilder()
                depth += event.startswith("start_") - event.startswith("end_")
                if depth > MAX_DEPTH:
                    raise _too_deep(path)
                if inside is not None:
                    builder.event(event, value)
                    if depth == inside:
                        inside = None
                        yield place, builder.value
        except ijson.JSONError as error:
            reason = str(error).strip().partition("\n")[0]
            raise UserError(
                f"{path.name} is not whole JSON ({reason}). Export it again."
            ) from error


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE:
        raise UserError(
            f"{path.name} is over {MAX_FILE // 10**9} GB. Split it, or take a part of it."
        )


def _by_line(path: Path, encoding: str | None) -> Iterator[Any]:
    for number, line in enumerate(lines(path, encoding, is_json=True), start=1):
        if line.count("[") + line.count("{") > MAX_DEPTH and _nests_too_deep(line):
            raise _too_deep(path)
        try:
            if line.strip():
                yield json.loads(line)
        except ValueError as error:
            raise UserError(
                f"Line {number} of {path.name} is not JSON ({error}). Give one object on each "
                "line, or an array."
            ) from error


def _nests_too_deep(line: str) -> bool:
    depth = 0
    for found in re.finditer(r'"(?:[^"\\]|\\.)*+"?|[][{}]', line):
        depth += (found[0] in ("[", "{")) - (found[0] in ("]", "}"))
        if depth > MAX_DEPTH:
            return True
    return False


def _encoding(path: Path) -> str:
    found = chardet.detect(path.read_bytes(), max_bytes=MAX_FILE, include_encodings=_ENCODINGS)
    if not found["encoding"]:
        raise _not_text(path)
    return found["encoding"]


class _Counted(io.RawIOBase):
    """A packed stream does not say beforehand how large it is."""

    def __init__(self, stream: Any, path: Path) -> None:
        self._stream, self._path, self._count = stream, path, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._stream.readinto(buffer)
        self._count += size
        _check_unpacked(self._path, self._count)
        return size


@contextmanager
def _binary(path: Path) -> Iterator[io.BufferedReader]:
    with path.open("rb") as file:
        if path.suffix.lower() == ".gz":
            yield io.BufferedReader(_Counted(gzip.GzipFile(fileobj=file), path), 2**18)
        elif path.suffix.lower() == ".zst":
            unpacker = zstandard.ZstdDecompressor(max_window_size=2**31)  # as Reddit's dumps need
            stream = unpacker.stream_reader(file, read_across_frames=True)
            yield io.BufferedReader(_Counted(stream, path), 2**18)
        else:
            yield file


def _check_unpacked(path: Path, size: int) -> None:
    if size > 10**8 and size > min(MAX_UNPACKED, MAX_RATIO * path.stat().st_size):
        raise UserError(
            f"{path.name} unpacks to over {MAX_UNPACKED // 10**9} GB, or over {MAX_RATIO} times "
            "its size. Take a part of it."
        )


def _too_deep(path: Path) -> UserError:
    return UserError(f"{path.name} nests deeper than {MAX_DEPTH} levels, which no export does.")


def _not_text(path: Path) -> UserError:
    return UserError(f"Can't read {path.name} as text. Save it as UTF-8, or name its --encoding.")
