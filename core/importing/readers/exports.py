"""Opens the files of an export, on disk, in a ZIP archive or in memory, within limits.

An archive is read in place. Nothing is unpacked to disk, so no crash can leave real names there.
"""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import IO, Any, TextIO
from zipfile import BadZipFile, ZipFile

import ijson
import zstandard

from core.errors import Option, UserError

MAX_FILE = 2 * 10**9  # bytes
MAX_UNPACKED = 8 * 10**9
MAX_RATIO = 500  # unpacked over packed, once past 100 MB; text packs about tenfold
MAX_MEMBERS = 500_000
MAX_LINE = 10**7  # characters
MAX_DEPTH = 64  # of JSON
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# What a damaged archive raises. RuntimeError is for a password, or a method that Python lacks.
_BROKEN = (BadZipFile, gzip.BadGzipFile, zstandard.ZstdError, zlib.error, EOFError, RuntimeError)
_HIDDEN = re.compile(r"(^|/)(\.[^./]|~\$|__MACOSX)")  # what macOS and Office leave beside files


@dataclass(eq=False)
class File:
    """One file of an export, on disk, in an archive or in memory. Each read opens it again."""

    path: PurePosixPath  # within its export
    size: int
    open: Callable[[], IO[bytes]]
    encoding: str | None = None  # unless given or detected, UTF-8, or UTF-16 by its mark

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def is_packed(self) -> bool:
        return self.path.suffix.lower() in (".zst", ".gz")

    @property
    def suffix(self) -> str:
        """The suffix of the content, so `.csv` for `chat.CSV.gz`."""
        return (self.path.with_suffix("") if self.is_packed else self.path).suffix.lower()

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        """Open the file as bytes, decompressing a .gz or .zst file, within the limits on size."""
        if self.size > MAX_FILE:
            raise UserError(
                f"{self.name} is over {MAX_FILE // 10**9} GB. Split it, or take a part of it."
            )
        try:
            with self.open() as stream:
                if self.path.suffix.lower() == ".gz":
                    yield io.BufferedReader(_Limited(gzip.GzipFile(fileobj=stream), self), 2**18)
                elif self.path.suffix.lower() == ".zst":
                    wide = zstandard.ZstdDecompressor(max_window_size=2**31)  # for Reddit's dumps
                    reader = wide.stream_reader(stream, read_across_frames=True)
                    yield io.BufferedReader(_Limited(reader, self), 2**18)
                else:
                    yield stream
        except _BROKEN as error:
            raise UserError(f"Can't unpack {self.name}: {error}. Get it again.") from error

    def read_bytes(self) -> bytes:
        with self.binary() as stream:
            return stream.read()

    def head(self) -> str:
        """The start of the file's text, to tell its format by."""
        with self._text() as stream:
            return stream.read(2**16).removeprefix("\ufeff")

    def lines(self) -> Iterator[str]:
        with self._text() as stream:
            while line := stream.readline(MAX_LINE + 1):
                if len(line) > MAX_LINE:
                    raise UserError(f"{self.name} has a line of over {MAX_LINE:,} characters.")
                yield line.removeprefix("\ufeff")

    def records(self) -> Iterator[dict[str, Any]]:
        """Stream the objects of a file that is a JSON array, or has an object on each line."""
        is_array = self.head().lstrip().startswith("[")
        values = (item for _, item in self.items({"item"})) if is_array else self._json_lines()
        for number, record in enumerate(values, start=1):
            if not isinstance(record, dict):
                raise UserError(f"Record {number} of {self.name} is not a JSON object.")
            yield record

    def items(self, places: Collection[str]) -> Iterator[tuple[str, Any]]:
        """Stream (prefix, value) for the JSON values at the ijson prefixes in `places`.

        The prefix "messages.item", for example, gives each element of the array `messages`.
        """
        depth, value_depth, builder = 0, None, ijson.ObjectBuilder()
        with self._text() as text:
            stream = SimpleNamespace(read=lambda size: text.read(size).encode(errors="replace"))
            try:
                # The buffer is small, so that a burst of [ is stopped before it takes all memory.
                for place, event, value in ijson.parse(stream, buf_size=2048):
                    if value_depth is None and place in places and event != "map_key":
                        value_depth, builder = depth, ijson.ObjectBuilder()
                    depth += event.startswith("start_") - event.startswith("end_")
                    if depth > MAX_DEPTH:
                        raise self._too_deep()
                    if value_depth is not None:
                        builder.event(event, value)
                        if depth == value_depth:
                            value_depth = None
                            yield place, builder.value
            except ijson.JSONError as error:
                reason = str(error).strip().partition("\n")[0]
                raise UserError(
                    f"{self.name} is not whole JSON ({reason}). Export it again."
                ) from error

    def unknown_encoding(self) -> UserError:
        problem = f"Can't tell the encoding of {self.name}."
        return UserError(f"{problem} Save it as UTF-8, or choose it with ", Option("encoding"), ".")

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        """Open the file as text. A bad byte becomes U+FFFD in UTF-8, and is an error otherwise."""
        with self.binary() as stream:
            usual = "utf-16" if stream.read(2) in UTF16_MARKS else "utf-8"
        encoding = codecs.lookup(self.encoding or usual).name
        errors = "replace" if encoding.startswith("utf-8") else "strict"
        try:
            with self.binary() as stream:
                yield io.TextIOWrapper(stream, encoding, errors, newline="")
        except UnicodeError as error:
            raise self.unknown_encoding() from error

    def _json_lines(self) -> Iterator[Any]:
        for number, line in enumerate(self.lines(), start=1):
            try:
                if line.strip():
                    yield json.loads(line)
            except RecursionError:
                raise self._too_deep() from None
            except ValueError as error:
                raise UserError(
                    f"Line {number} of {self.name} is not JSON ({error}). Give one object on each "
                    "line, or an array."
                ) from error

    def _too_deep(self) -> UserError:
        return UserError(f"{self.name} nests deeper than {MAX_DEPTH} levels, which no export does.")


@dataclass(frozen=True)
class Export:
    """The files that a user gave to be imported."""

    name: str  # by which errors call it
    files: Sequence[File]
    folder: bool  # or else it is a single file, which the user chose whatever its name

    def listing(self, *suffixes: str) -> list[File]:
        """List a folder's files that have one of these suffixes, or else the single file."""
        return [file for file in self.files if not self.folder or file.suffix in suffixes]


def on_disk(path: Path) -> Export:
    def file(each: Path, name: str) -> File:
        return File(PurePosixPath(name), each.stat().st_size, lambda: each.open("rb"))

    if not path.exists():
        raise UserError(f"{path} does not exist. Give a file or a folder to import.")
    if not path.is_dir():
        return Export(path.name, [file(path, path.name)], folder=False)
    files = (file(f, f.relative_to(path).as_posix()) for f in path.rglob("*") if f.is_file())
    return Export(path.name or str(path), _shown(files), folder=True)


def in_memory(uploads: Sequence[tuple[str, bytes]]) -> Export:
    """Make an export of uploads, each a name and its bytes. Two may have one name."""
    files = []
    for number, (name, content) in enumerate(uploads, start=1):
        path = PurePosixPath(f"{number:04}", PurePosixPath(name).name or "upload")
        files.append(File(path, len(content), partial(io.BytesIO, content)))
    return Export(files[0].name if len(files) == 1 else "The upload", files, len(files) > 1)


@contextmanager
def opened(export: Export, encoding: str | None = None) -> Iterator[Export]:
    """Yield the export with its ZIP archives opened as folders, and its files in `encoding`."""
    with ExitStack() as stack:
        files, packed = list(export.files), sum(file.size for file in export.files)
        for _ in range(2):  # WhatsApp makes an archive of each chat, and people zip those together
            # An archive that lies deeper than the other files is somebody's attachment.
            top = min((len(file.path.parts) for file in files), default=0)
            for archive in [f for f in files if f.suffix == ".zip" and len(f.path.parts) == top]:
                files.remove(archive)
                files += _members(archive, stack)
                _check_limits(export.name, [file.size for file in files], packed)
            if any(file.suffix != ".zip" for file in files):
                break
        for file in files:
            file.encoding = encoding
        unchanged = files == list(export.files)
        yield export if unchanged else Export(export.name, _shown(files), folder=True)


def check_archive(file: File) -> None:
    """Refuse a ZIP file, such as a workbook, that is too large for another library to unpack."""
    with ExitStack() as stack:
        _check_limits(file.name, [member.size for member in _members(file, stack)], file.size)


def _members(file: File, stack: ExitStack) -> Iterator[File]:
    """The files in a ZIP archive, which `stack` keeps open. None is read past its stated size."""
    try:
        archive = stack.enter_context(ZipFile(stack.enter_context(file.open())))
    except _BROKEN as error:
        raise UserError(f"Can't unpack {file.name}: {error}. Save it again.") from error
    for member in archive.infolist():
        if not member.is_dir():
            path = member.filename.replace("\\", "/").lstrip("/")  # some tools write Windows' paths
            yield File(file.path / path, member.file_size, partial(archive.open, member))


def _shown(files: Iterable[File]) -> list[File]:
    return sorted((f for f in files if not _HIDDEN.search(str(f.path))), key=lambda f: f.path)


def _check_limits(name: str, sizes: list[int], packed: int) -> None:
    """Refuse `packed` bytes that unpack to files of these `sizes`, if too many or too large."""
    if len(sizes) > MAX_MEMBERS:
        raise UserError(f"{name} has over {MAX_MEMBERS:,} files. Export a shorter period.")
    if sum(sizes) > max(10**8, min(MAX_UNPACKED, MAX_RATIO * packed)):
        raise UserError(
            f"{name} unpacks to over {MAX_UNPACKED // 10**9} GB, or over {MAX_RATIO} times its "
            "size. Take a part of it."
        )


class _Limited(io.RawIOBase):
    """A decompressing stream that checks the size limits as it is read, as its size is unknown."""

    def __init__(self, stream: Any, file: File) -> None:
        self._stream, self._file, self._count = stream, file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._stream.readinto(buffer)
        self._count += size
        _check_limits(self._file.name, [self._count], self._file.size)
        return size
