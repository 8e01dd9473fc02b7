"""WhatsApp's "Export chat": a text file for each chat, alone or in a ZIP archive with its media.

    Android    14/03/2024, 18:05 - Name: text
    iPhone     [3/14/24, 6:05:09 PM] Name: text

The stamp and the notices follow the phone's locale. A line with no stamp goes on from the one
before it. Nothing says which message another answers.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from core.errors import UserError
from core.importing.messages import DELETED, EVENT, MEDIA, Message, Source, tidy, tidy_name
from core.importing.readers import clocks, files, times
from core.importing.readers.exports import Export, File
from core.importing.readers.options import Options

_OWN = "\u200e"  # an iPhone puts this invisible mark before the words that are WhatsApp's own
_MARKS = "[\u200e\u200f\u202a-\u202e\u061c]*"
_WORDS = r"[^\d\[\]:\u2013-]{0,22}?"  # such as "at" or "p. m."
_CLOCK = rf"{_WORDS}{clocks.DIGITS}{_WORDS}"
_DATE = times.DATE.replace("(?:[./-]", f"{_MARKS}(?:[./-]")
_STAMP = rf"(?P<stamp>{_DATE}(?!\d){_CLOCK}|{_CLOCK}\s{_DATE})"
_IPHONE = re.compile(rf"{_MARKS}\[{_MARKS}{_STAMP}\]\s")
_LAYOUTS = [
    _IPHONE,
    re.compile(rf"{_MARKS}{_STAMP}\s[-\u2013]\s"),  # Android
    re.compile(rf"{_MARKS}{_STAMP}:\s"),  # an iPhone before 2017
]
_TITLE_LINES = 5  # that someone may have typed above the first message
_LONGEST_NOTICE = 300  # characters
_SENDER = re.compile(r"(.{1,100}?)[:\uff1a](?:\s|$)")

_EDITED = re.compile(
    r"<[^<>\d]*(edit|bearbeit|modifi|bewerkt|diedit|düzenlendi|измен|تعديل|נערכה|编辑|編輯|編集)"
    r"[^<>\d]*>\s*$"
)
_MEDIA = re.compile(
    r"<[^<>\d]*(m[eéí]d[iy]|omit|omis|[^\x00-\x7f])[^<>\d]*>"  # <Media omitted>, in any language
    r"|<[^<>:]+: ?\d{8}-[^<>]+>"  # <attached: 00000012-PHOTO-2024-03-14-18-05-09.jpg>
    r"|[A-Z]{3}-\d{8}-WA\d+\S* \([^()]+\)"  # IMG-20240314-WA0001.jpg (file attached)
    r"|.+\.\w{2,5} \((file attached|Datei angehängt|archivo adjunto|arquivo anexado|fichier joint"
    r"|file allegato|bestand bijgevoegd|dosya ekli|file terlampir|файл добавлен|الملف مرفق)\)"
    r"|(.+ • .+ )?(image|video|audio|sticker|GIF|document|contact card) omitted"
    r"|\w+ ?: https://(maps\.google\.com|foursquare\.com)/\S+|live location shared"
    r"|null",  # a photo that could be viewed once
    re.IGNORECASE,
)
_POLL = re.compile("(POLL|UMFRAGE|ENCUESTA|ENQUETE|SONDAGE|SONDAGGIO|PEILING|ANKET|ОПРОС) ?:")
_DELETED = re.compile(
    r"(This message was deleted( by .+)?|You deleted this message( as admin)?"
    r"|Waiting for this message(\..*)?"
    r"|Diese Nachricht wurde gelöscht|Du hast diese Nachricht gelöscht"
    r"|Se eliminó este mensaje|Este mensaje fue eliminado|Eliminaste este mensaje"
    r"|Mensagem apagada|Es[st]a mensagem foi apagada|Você apagou es[st]a mensagem"
    r"|Ce message a été supprimé|Vous avez supprimé ce message"
    r"|Questo messaggio è stato eliminato|Hai eliminato questo messaggio"
    r"|Dit bericht is verwijderd|(Je hebt|U hebt) dit bericht verwijderd"
    r"|Bu mesaj silindi|Bu mesajı sildiniz|Pesan ini (telah )?dihapus|Anda menghapus pesan ini"  # noqa: RUF001
    r"|((Данное|Это) )?сообщение удалено|Вы удалили (данное|это) сообщение"
    r"|تم حذف هذه الرسالة|لقد حذفت هذه الرسالة|הודעה זו נמחקה|ההודעה הזו נמחקה"
    r"|(这条|此)消息已删除|此訊息已刪除|このメッセージは削除されました|삭제된 메시지입니다)[.。]?",
    re.IGNORECASE,
)
_NOTICE = re.compile(
    r"Messages (and calls|to this \w+) are (now secured with )?end-to-end encrypt.*"
    r"|Missed (group )?(voice|video) call|Verpasster (Sprach|Video)anruf|(Video)?llamada.* perdida"
    r"|Appel (vocal|vidéo) manqué|Chamada de (voz|vídeo) perdida",
    re.IGNORECASE,
)


@dataclass(slots=True)
class _Entry:
    """A line with a stamp, and those that go on from it."""

    line: int
    stamp: str
    lines: list[str]  # the first is without its stamp
    iphone: bool
    marked: bool  # an iPhone begins the line with its mark if the message has media


def is_chat(file: File) -> bool:
    return _layout(file) is not None


def read(export: Export, options: Options) -> Source:
    def messages() -> Iterator[Message]:
        chats = export.listing(".txt")
        ids: dict[tuple[object, ...], str] = {}  # by content, as two files may be of one chat
        for file in chats:
            entries, seen, room = _entries(file), Counter[tuple[object, ...]](), str(file.path)
            for entry, time in zip(entries, _times(entries, file, options), strict=True):
                (sender, lines), id = _sender(entry), f"{room}/{entry.line}"
                if len(chats) > 1:
                    seen[content := (time, sender, *lines)] += 1
                    id = ids.setdefault((*content, seen[content]), id)
                reason, text = _spoken(entry, lines) if sender else (EVENT, "")
                message = Message(id, sender, text, None, room, time)
                if reason == EVENT:
                    source.dropped[EVENT] += 1
                else:
                    yield source.gap(reason, message) if reason else message

    source = Source(messages(), chat=True)
    return source


def _layout(file: File) -> re.Pattern[str] | None:
    """That of the first stamp. A line in another layout was pasted into a message."""
    top = [line for line in files.head(file).splitlines() if line.strip()][: _TITLE_LINES + 1]
    for number, line in enumerate(top):
        for layout in _LAYOUTS:
            # Below the first line, something like a stamp may as well be a row of a table.
            if (found := layout.match(line)) and (number == 0 or _is_time(found["stamp"])):
                return layout
    return None


def _is_time(stamp: str) -> bool:
    return times.has_date(times.cell_text(stamp))


def _entries(file: File) -> list[_Entry]:
    if not (layout := _layout(file)):
        raise UserError(
            f"{file.name} does not begin as a WhatsApp chat does, with a date, a time and a name. "
            "Give the file that “Export chat” made."
        )
    entries: list[_Entry] = []
    for number, line in enumerate(files.lines(file), start=1):
        found = layout.match(line)
        rest = line[found.end() :].rstrip() if found else ""
        # A line of a message may open with a date too, as in "15/03/2024 19:00 dinner - my place".
        if found and (_SENDER.match(rest) or _is_time(found["stamp"])):
            iphone, marked = layout is _IPHONE, line.startswith(_OWN)
            entries.append(_Entry(number, found["stamp"], [rest], iphone, marked))
        elif entries and line.strip():
            entries[-1].lines.append(line.rstrip())
    return entries


def _times(entries: list[_Entry], file: File, options: Options) -> list[float]:
    """The file's order is the true one, though a late message or winter time sets a stamp back."""
    stamps = [times.cell_text(entry.stamp) for entry in entries]

    def where(n: int) -> str:
        return f"line {entries[n].line} of {file.name}"

    found: list[float] = []
    for time in filter(None, times.column(stamps, where, options.dates, rising=True)):
        found.append(found[-1] if found and 0 < found[-1] - time <= clocks.HOUR else time)
    return found


def _sender(entry: _Entry) -> tuple[str | None, list[str]]:
    """Who wrote it, and what. A notice has no sender, but may quote a title with a colon in it."""
    found = _SENDER.match(entry.lines[0])
    if not found or len(re.findall('["“”„«»]', found[1])) % 2:
        return None, entry.lines
    # A tilde marks the name that someone who is not a contact gave themselves.
    name = tidy_name(found[1])
    return name.lstrip("~ ") or name, [entry.lines[0][found.end() :], *entry.lines[1:]]


def _spoken(entry: _Entry, lines: list[str]) -> tuple[str, str]:
    """The reason to drop it, or else its words."""
    text = "\n".join(lines)
    if edited := _EDITED.search(text, max(len(text) - _LONGEST_NOTICE, 0)):
        text = text[: edited.start()].rstrip(f" {_OWN}")
    first, _, caption = text.partition("\n")
    if _DELETED.fullmatch(tidy(text)[:_LONGEST_NOTICE]):
        return DELETED, ""
    if _POLL.match(tidy(first)):
        return MEDIA, ""
    if entry.iphone and entry.marked and _OWN in text:
        caption = text.partition(_OWN)[0].strip()  # or a document's name
        return ("", caption) if caption and not re.search(r"•|\.\w{2,4}$", caption) else (MEDIA, "")
    if len(first) < _LONGEST_NOTICE and _MEDIA.fullmatch(tidy(first)):
        # Under a document, Android repeats its name.
        is_name = tidy(first).startswith(tidy(caption))
        return (MEDIA, "") if is_name else ("", caption)
    by_whatsapp = entry.iphone and text.startswith(_OWN) and not text.startswith(f"{_OWN}@")
    return (
        (EVENT, "")
        if by_whatsapp or _NOTICE.fullmatch(tidy(text)[:_LONGEST_NOTICE])
        else ("", text)
    )
