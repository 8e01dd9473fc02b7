"""Plays: in TEI, as the Digital Lacy Project and DraCor encode them, or from Standard Ebooks.

A speech answers the speech before it in the same scene. Stage directions, speaker labels and notes
are not speech, and a speech by several characters belongs to nobody.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set

from lxml import etree

from core.errors import UserError
from core.importing import classics
from core.importing.messages import Message, tidy
from core.importing.readers.exports import Export, File
from core.importing.reading import Reading

Element = etree._Element  # noqa: SLF001
Speech = tuple[int, Element, str | None, str]  # its number in the play, scene, speaker and text

MAX_BYTES = 50_000_000  # for one play; the longest of the Lacy plays has under 1 MB
_ID = "{http://www.w3.org/XML/1998/namespace}id"
_TEI_SILENT = {"speaker", "stage", "note", "head", "label", "fw", "trailer", "sp"}
_TEI_BLOCKS = {"p", "l", "lg", "ab", "lb", "item"}
_TEI_SCENES = ["{*}div", *(f"{{*}}div{level}" for level in range(1, 8)), "{*}text"]
_TEI_SEVERAL = re.compile(r"(.*_)?(mult?|misc)", re.IGNORECASE)

CHARACTER = "z3998:persona"
_TYPE = "{http://www.idpf.org/2007/ops}type"
_EBOOK_SILENT = {"z3998:stage-direction", "noteref", "header"}  # kinds of element, and a tag
_EBOOK_BLOCKS = {"p", "br", "div", "blockquote", "td"}
_EBOOK_SEVERAL = re.compile(
    r".*(,| and ).*|(all|both|several)\b.*|omnes|(the )?(crowd|men|girls|people|children|voices.*"
    r"|others|majority|critics|assessors|attendants|citizens|lords|soldiers|gentlemen|ghosts|danes"
    r"|players|mariners|thieves|travellers|.*(democrats|brigands|bystanders.*))",
    re.IGNORECASE,
)
_OFF_STAGE = re.compile(r"^(the )?voice of |\u2019s voice\b.*", re.IGNORECASE)
_BEFORE_THE_ACTS, _AFTER_THE_ACTS = ("prologue", "induction", "chorus"), ("epilogue",)


def read_tei(export: Export, reading: Reading) -> Iterator[Message]:
    """Read plays in TEI: a file for each, in which a speech is an <sp> element."""
    files = sorted(export.listing(".xml"), key=lambda file: (file.path.stem, file.path))
    plays = (_tei_play(file, reading.names) for file in files)
    return _linked(plays, f"{export.name} has no speeches. Give TEI .xml files with <sp> elements.")


def read_ebooks(export: Export, reading: Reading) -> Iterator[Message]:
    """Read Standard Ebooks' plays: a folder for each, with a table of speeches for each act."""
    acts = defaultdict[str, list[File]](list)
    for file in export.listing(".xhtml"):
        acts[_play_of(file, export)].append(file)
    if acts.keys() == classics.plays().keys():
        reading.roles = classics.roles()
    plays = ((play, _ebook_speeches(play, acts[play], reading.names)) for play in sorted(acts))
    return _linked(plays, f"{export.name} has no speeches. Give the .xhtml files of plays.")


def _parse(file: File) -> Element:
    if file.size > MAX_BYTES:
        raise UserError(
            f"{file.name} is over {MAX_BYTES // 10**6} MB. Save each play as its own file."
        )
    # libxml2 itself refuses nesting past 256 levels and entity bombs.
    parser = etree.XMLParser(remove_comments=True, remove_pis=True, collect_ids=False)
    try:
        return etree.fromstring(file.read_bytes(), parser)
    except etree.XMLSyntaxError as error:
        raise UserError(
            f"{file.name} is not well-formed XML: {error.msg}. Mend or remove it."
        ) from error


def _linked(plays: Iterable[tuple[str, Iterable[Speech]]], refusal: str) -> Iterator[Message]:
    """Yield each play's speeches as messages, each replying to the previous one in its scene.

    If no play has a speech, raise a UserError whose text is `refusal`.
    """
    id = None
    for play, speeches in plays:
        scenes: dict[Element, tuple[int, str]] = {}  # each one's number, and its last speech
        for number, element, speaker, text in speeches:
            scene, previous = scenes.get(element, (len(scenes), None))
            scenes[element] = scene, (id := f"{play}/{number}")
            yield Message(id, speaker, text, previous, f"{play}/{scene}")
    if id is None:
        raise UserError(refusal)


def _spoken(element: Element, silent: Set[str], blocks: Set[str]) -> str:
    """An element's text, without descendants in `silent`, with spaces around tags in `blocks`."""
    text = element.text or ""
    for child in element:
        tag = etree.QName(child).localname
        gap = " " if tag in blocks and child.get("break") != "no" else ""
        is_silent = silent & {tag, *child.get(_TYPE, "").split()}
        text += " " if is_silent else f"{gap}{_spoken(child, silent, blocks)}{gap}"
        text += child.tail or ""
    return text


def _tei_text(element: Element | None) -> str:
    return "" if element is None else " ".join(_spoken(element, _TEI_SILENT, _TEI_BLOCKS).split())


def _tei_speeches(root: Element, play: str) -> Iterator[Speech]:
    for number, speech in enumerate(root.iter("{*}sp")):
        if text := _tei_text(speech):
            who = [reference.lstrip("#") for reference in speech.get("who", "").split()]
            is_one = len(who) == 1 and who[0] and not _TEI_SEVERAL.fullmatch(who[0])
            scene = next(speech.iterancestors(*_TEI_SCENES), root)
            yield number, scene, _character(who[0], play) if is_one else None, text


def _character(id: str, play: str) -> str:
    # Ids like "servant" repeat across plays.
    return id if id.startswith(f"{play}_") else f"{play}_{id}"


def _tei_play(file: File, names: dict[str, str]) -> tuple[str, Iterator[Speech]]:
    """Read a play's id and speeches. Names like "Damiron (The Creole)" are added to `names`."""

    def short(element: Element | None, stop: str) -> str:
        return re.split(stop, _tei_text(element), flags=re.IGNORECASE)[0].strip(" .")[:40]

    root = _parse(file)
    play = root.get(_ID) or file.path.stem
    title = short(root.find(".//{*}titleStmt/{*}title"), r"[;:]|, or\b") or play
    for person in root.iter("{*}person", "{*}personGrp"):
        name = short(next(person.iter("{*}persName", "{*}name"), None), r"[,;(]")
        if name and (id := person.get(_ID)):
            names[_character(id, play)] = f"{name} ({title})"
    return play, _tei_speeches(root, play)


def _play_of(file: File, export: Export) -> str:
    """Return the title part of a play's folder name, `author_title_translator`, as its id."""
    folders = [name for name in file.path.parent.parts if name not in ("src", "epub", "text")]
    _, *rest = parts = (folders or [export.name])[-1].lower().split("_")
    return (rest or parts)[0]


def _reading_order(file: File) -> tuple[int, list[int], str]:
    name = file.path.stem.lower()
    place = (name in _AFTER_THE_ACTS) - (name in _BEFORE_THE_ACTS)
    return place, [int(number) for number in re.findall(r"\d+", name)], name


def _ebook_speeches(play: str, acts: list[File], names: dict[str, str]) -> Iterator[Speech]:
    """Read a play's speeches. Speakers' names, like "Liza (Pygmalion)", are added to `names`."""
    known = classics.plays().get(play) or classics.Play(play.replace("-", " ").title())
    joined = {_slug(label): name for name, labels in known.labels.items() for label in labels}
    rows = (row for act in sorted(acts, key=_reading_order) for row in _parse(act).iter("{*}tr"))
    for number, row in enumerate(rows):
        if len(row) > 1 and CHARACTER in row[0].get(_TYPE, "").split() and (text := _line(row[-1])):
            speaker = None
            if label := _label(row[0]):
                name = joined.get(_slug(label), label)
                speaker = f"{play}_{_slug(name)}"
                names.setdefault(speaker, f"{name} ({known.title})")
            scene = next(row.iterancestors("{*}section", "{*}article"), row.getparent())
            yield number, row if scene is None else scene, speaker, text


def _label(cell: Element) -> str:
    """The character's name in a speech's speaker cell, or "" if it names several characters."""
    label = _OFF_STAGE.sub("", _line(cell))
    return "" if cell.find("{*}br") is not None or _EBOOK_SEVERAL.fullmatch(label) else label


def _slug(label: str) -> str:
    """A speaker label in lower case with hyphens, since case and punctuation vary within a play."""
    return "-".join(re.findall(r"\w+", label.lower()))


def _line(cell: Element) -> str:
    # A stage direction may have stood between a word and its punctuation.
    return re.sub(r" (?=[,;:.!?](\s|$))", "", tidy(_spoken(cell, _EBOOK_SILENT, _EBOOK_BLOCKS)))
