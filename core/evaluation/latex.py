"""Turns any text into LaTeX that compiles with pdfLaTeX, XeLaTeX and LuaLaTeX alike."""

import unicodedata
from collections.abc import Iterable
from itertools import groupby

_COMMANDS = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "≠": r"$\ne$",
    "≈": r"$\approx$",
    "×": r"$\times$",
    "·": r"$\cdot$",
    "→": r"$\rightarrow$",
    "←": r"$\leftarrow$",
    "α": r"$\alpha$",
    "γ": r"$\gamma$",
    "▲": r"$\uparrow$",
    "▼": r"$\downarrow$",
    "⁺": r"$^+$",
    "°": r"\textdegree{}",
    "£": r"\pounds{}",
    "€": r"\texteuro{}",
    "…": r"\dots{}",
    "“": "``",
    "”": "''",
    "—": "---",
    "\N{EN DASH}": "--",
    "\N{MINUS SIGN}": "$-$",
    "\N{LEFT SINGLE QUOTATION MARK}": "`",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
}
# What pdfLaTeX's default fonts have of Latin-1 and Latin Extended-A.
_LATIN = {*map(chr, range(0xC0, 0x17F))} - {*"ÐÞðþ÷ĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų"} | {*"¡¿"}
# Other scripts need a Unicode engine and a font. Elsewhere their code points stand in.
_OTHER_SCRIPTS = (
    r"\providecommand{\unicodetext}[2]{\ifdefined\Umathchar#1\else#2\fi}"
    " % Define it yourself to choose a font."
)


def tex(text: str) -> str:
    """LaTeX that prints the text as it is. An emoji, which no TeX font has, prints as its name."""
    parts = []
    for foreign, run in groupby(unicodedata.normalize("NFC", text), _needs_unicode_font):
        characters = "".join(run)
        if foreign:
            points = " ".join(f"U+{ord(character):04X}" for character in characters)
            parts.append(rf"\unicodetext{{{characters}}}{{[{points}]}}")
        else:
            parts += map(_command, characters)
    return "".join(parts)


def row(cells: Iterable[str]) -> str:
    """A line of a tabular, from cells that are LaTeX already."""
    first, *others = cells
    # The braces keep a leading [ or * from being read as an argument of the line before.
    return " & ".join([f"{{{first}}}", *others]) + r" \\"


def fragment(lines: Iterable[str]) -> str:
    """Join lines of LaTeX, after defining the macro for non-Latin text if they use it."""
    content = "".join(f"{line}\n" for line in lines)
    return f"{_OTHER_SCRIPTS}\n{content}" if r"\unicodetext" in content else content


def _needs_unicode_font(character: str) -> bool:
    if character.isascii() or character in _COMMANDS or character in _LATIN:
        return False
    is_selector = "VARIATION SELECTOR" in unicodedata.name(character, "")  # follows an emoji
    return unicodedata.category(character)[0] in "LMNP" and not is_selector


def _command(character: str) -> str:
    """LaTeX for one character that needs no Unicode font."""
    kind = unicodedata.category(character)[0]
    if character in _COMMANDS:
        return _COMMANDS[character]
    if character.isspace():
        return " "
    if unicodedata.category(character) == "Cn":  # an emoji that is newer than this Python
        return f"[U+{ord(character):04X}]"
    if kind in "CM":  # controls, joiners and selectors have no look of their own
        return ""
    if character.isascii() or character in _LATIN:
        return character
    return f"[{unicodedata.name(character).lower()}]"
