"""Writes tables for a terminal, and as Markdown, CSV and LaTeX."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from core import workspace
from core.evaluation.bootstrap import Difference, Estimate
from core.workspace import exports

LEGEND = "± is half the width of the 95% interval. * is beyond noise by the paired test."
_TEX = str.maketrans(
    {
        "±": r"$\pm$",
        "≤": r"$\le$",
        "×": r"$\times$",
        "α": r"$\alpha$",
        "γ": r"$\gamma$",
        "▲": r"$\uparrow$",
        "▼": r"$\downarrow$",
        "⁺": r"$^+$",
        "\N{MINUS SIGN}": r"$-$",
    }
)
_SPECIAL = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\n": " ",
    "\r": " ",
}


def tex(text: str) -> str:
    """LaTeX that prints the text as it is."""
    return text.translate(str.maketrans(_SPECIAL)).translate(_TEX)


@dataclass(frozen=True)
class Score:
    estimate: Estimate
    digits: int
    bound: bool = False  # the true score is this or lower
    mark: str = ""


Cell = Score | str


@dataclass(frozen=True)
class Table:
    key: str  # names its files
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    exact: bool = False  # shows each interval's ends, which takes more room than ±

    def text(self) -> str:
        return f"{self.title}\n{self._laid_out('simple')}"

    def markdown(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.shown()]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines).replace("*", r"\*")

    def latex(self) -> str:
        body = self._laid_out("latex_booktabs").translate(_TEX)
        caption = self.title.partition(": ")[2] or self.title  # LaTeX numbers its tables itself
        caption = (caption[0].upper() if caption[0].isascii() else caption[0]) + caption[1:]
        lines = [
            r"\begin{table*} % Needs booktabs and graphicx.",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{tex(caption)}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # only shrinks
            body + "}",
            r"\end{table*}",
        ]
        return "\n".join(lines) + "\n"

    def csv(self) -> str:
        """A score is three columns, unrounded."""
        scored = [
            any(isinstance(c, Score) for c in cells) for cells in zip(*self.rows, strict=True)
        ]
        ends = [("", " low", " high") if is_score else ("",) for is_score in scored]
        file = io.StringIO()
        writer = csv.writer(file)
        writer.writerow(c + end for c, its in zip(self.columns, ends, strict=True) for end in its)
        for row in self.rows:
            writer.writerow(x for pair in zip(row, ends, strict=True) for x in _fields(*pair))
        return file.getvalue()

    def _laid_out(self, style: str) -> str:
        return tabulate(self.shown(), self.columns, style, disable_numparse=True)

    def shown(self) -> list[list[str]]:
        return [[_show(cell, self.exact) for cell in row] for row in self.rows]


def write(folder: Path, title: str, tables: Sequence[Table]) -> None:
    sections = "".join(f"\n## {table.title}\n\n{table.markdown()}" for table in tables)
    page = f"# {title}\n\n{LEGEND}\n{sections}".encode()
    files = [exports.File(folder / "tables.md", page, r"# .*\s+± is half the width")]
    for table in tables:
        # With the mark, a spreadsheet reads it as UTF-8.
        rows, latex = table.csv().encode("utf-8-sig"), table.latex().encode()
        header = re.escape(table.csv().partition("\r")[0]) + r"|.*,(.+),\1 low,\1 high"
        files += [
            exports.File(folder / f"{table.key}.csv", rows, header),
            exports.File(folder / f"{table.key}.tex", latex, r"\\begin\{table\*\} % Needs"),
        ]
    if folder.parent.parent == workspace.home() / "results" and folder.name == "tables":
        files = [file._replace(beginning="") for file in files]  # all that is there is ours
    exports.write("tables", files)


def _fields(cell: Cell, ends: Sequence[str]) -> list[object]:
    if isinstance(cell, str):
        return [cell] * len(ends)
    return [cell.estimate.value, cell.estimate.low, cell.estimate.high]


def _show(cell: Cell, exact: bool) -> str:
    if isinstance(cell, str):
        return cell
    found, digits = cell.estimate, f".{cell.digits}f"
    sign = "+z" if isinstance(found, Difference) else "z"
    text = f"{'≤' if cell.bound else ''}{found.value:{sign}{digits}} "
    if exact:
        text += f"[{found.low:{sign}{digits}}, {found.high:{sign}{digits}}]"
    else:
        text += f"±{(found.high - found.low) / 2:{digits}}"
    return text + cell.mark + ("*" if isinstance(found, Difference) and found.beyond_noise else "")
