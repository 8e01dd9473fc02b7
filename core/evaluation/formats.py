"""Writes tables for a terminal, and as Markdown, CSV and LaTeX."""

import csv
import io
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabulate import tabulate

from core import workspace
from core.evaluation import latex
from core.evaluation.intervals import MIN_SPEAKERS, Difference, Estimate
from core.evaluation.latex import tex
from core.workspace import exports

SUFFIXES = (".csv", ".tex")  # of the files that hold one table
_SIGNS = {
    "±": "± is half the width of the 95% interval.",
    "[": "Brackets hold the ends of the 95% interval.",
    "*": "* is beyond noise by the paired test.",
    "≤": "≤ marks an upper bound.",
}
LEGEND = " ".join(_SIGNS.values())
TOO_FEW = (
    f"Fewer than {MIN_SPEAKERS} speakers are too few to tell a difference from noise, so their "
    "scores have no interval, mark or p-value."
)
# If an interval reaches this many times as far on one side of its value as on the other, ± would
# misplace each end by a tenth of that reach or more.
_LOPSIDED = 1.25
_SMALLEST_P = 0.001
# Patterns by which a file is known for an earlier export, and so may be replaced.
_AFTER_TITLE = r"\s+± is half the width"
_CSV_BEGINNING = r'.*,("?)(.+)\1,\1\2 low\1,\1\2 high'  # a heading with a comma is in quotes
_TEX_BEGINNING = r"\\begin\{table\*\} % Needs"


@dataclass(frozen=True)
class Score:
    """A cell with a figure and its interval, whose ends are NaN if it has none."""

    estimate: Estimate
    digits: int
    bound: bool = False  # the true score is this or lower
    mark: str = ""
    plain: bool = False  # True if a missing interval needs no footnote
    best: bool = False  # of its column, and so in bold

    @property
    def figure(self) -> str:
        return ("≤" if self.bound else "") + self._rounded(self.estimate.value)

    @property
    def marks(self) -> str:
        beyond_noise = isinstance(self.estimate, Difference) and self.estimate.beyond_noise
        return self.mark + ("*" if beyond_noise else "")

    def interval(self, exact: bool = False) -> str:
        """The interval as ± half its width, or as both ends if `exact` or if ± would mislead."""
        value, low, high = self.estimate.value, self.estimate.low, self.estimate.high
        if math.isnan(low):
            return ""
        short, long = sorted([value - low, high - value])
        if exact or (long > _LOPSIDED * short and long - short > 10**-self.digits):
            return f"[{self._rounded(low)}, {self._rounded(high)}]"
        return f"±{(high - low) / 2:.{self.digits}f}"

    def text(self, exact: bool = False) -> str:
        return f"{self.figure} {self.interval(exact)}".rstrip() + self.marks

    def _rounded(self, number: float) -> str:
        sign = "+" if isinstance(self.estimate, Difference) else ""
        return f"{number:{sign}z.{self.digits}f}"


Cell = Score | str


@dataclass(frozen=True)
class Table:
    """Rows of cells under headings, which print in every format with the same notes."""

    key: str  # names its files
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    exact: bool = False  # shows each interval's ends, which takes more room than ±
    note: str = ""  # what a reader needs to know, which goes wherever the table goes
    subtitle: str | None = None  # the heading of a column that a page shows under the first one
    signatures: Sequence[str] = ()  # of its scores

    @property
    def scores(self) -> list[Score]:
        return [cell for row in self.rows for cell in row if isinstance(cell, Score)]

    @property
    def footnote(self) -> str:
        """The table's note, and the reason if any of its scores has no interval."""
        too_few = any(math.isnan(score.estimate.low) and not score.plain for score in self.scores)
        return f"{self.note} {TOO_FEW}".strip() if too_few else self.note

    @property
    def explanation(self) -> str:
        """The table's footnote, and what each sign in its scores means."""
        shown = "".join(score.text(self.exact) for score in self.scores)
        meanings = [meaning for sign, meaning in _SIGNS.items() if sign in shown]
        return " ".join([self.footnote, *meanings]).strip()

    @property
    def signed(self) -> list[str]:
        """A "Signature: …" line for each signature, with spaces added so that it can wrap."""
        return [f"Signature: {each.replace('|', ' | ')}" for each in self.signatures if each]

    def shown(self) -> list[list[str]]:
        return [
            [cell.text(self.exact) if isinstance(cell, Score) else cell for cell in row]
            for row in self.rows
        ]

    def text(self) -> str:
        body = tabulate(self.shown(), self.columns, "simple", disable_numparse=True)
        return "\n".join(filter(None, [self.title, body, self.footnote, *self.signed]))

    def markdown(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.shown()]
        body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        under = "".join(f"\n{line}\n" for line in (self.footnote, *self.signed) if line)
        return (body + under).replace("*", r"\*")

    def latex(self) -> str:
        """The table as a float, labelled `tab:KEY`, with its signature in a comment."""
        caption = re.sub(r"^Table \d+: ", "", self.title)  # LaTeX numbers its tables itself
        caption = (caption[0].upper() if caption[0].isascii() else caption[0]) + caption[1:]
        label = re.sub(r"[^\w.-]", "-", self.key, flags=re.ASCII)
        columns = [
            _latex_column(title, [row[n] for row in self.rows], self.exact, first=not n)
            for n, title in enumerate(self.columns)
        ]
        alignments, headings, *rows = zip(*columns, strict=True)
        lines = [
            *(f"% {' '.join(line.split())}" for line in self.signed),
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{tex(caption)}}}\label{{tab:{label}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",  # only shrinks
            rf"\begin{{tabular}}{{{''.join(alignments)}}}\toprule",
            latex.row(headings) + r"\midrule",
            *map(latex.row, rows),
            r"\bottomrule\end{tabular}}",
        ]
        if self.explanation:
            lines.append(rf"\par\smallskip{{\footnotesize {tex(self.explanation)}\par}}")
        opening = r"\begin{table*} % Needs booktabs and graphicx."
        return f"{opening}\n{latex.fragment(lines)}\\end{{table*}}\n"

    def export_file(self, path: Path) -> exports.Output:
        """The file to export to `path`, not yet written: LaTeX if it ends in `.tex`, else CSV."""
        if path.suffix.lower() == ".tex":
            return exports.Output(path, self.latex().encode(), _TEX_BEGINNING)
        content = self.csv()
        header = f"{re.escape(content.splitlines()[0].removesuffix(',Note'))}|{_CSV_BEGINNING}"
        # With a byte order mark, a spreadsheet reads the file as UTF-8.
        return exports.Output(path, content.encode("utf-8-sig"), header)

    def csv(self) -> str:
        """The table as CSV: unrounded scores with their interval's ends and marks, then notes."""
        columns: list[list[object]] = []
        for n, title in enumerate(self.columns):
            columns += _csv_columns(title, [row[n] for row in self.rows])
        if note := " ".join([self.explanation, *self.signed]).strip():
            columns.append(["Note", *[note] * len(self.rows)])
        file = io.StringIO()
        csv.writer(file).writerows(map(inert, line) for line in zip(*columns, strict=True))
        return file.getvalue()


def write(folder: Path, title: str, tables: Sequence[Table], absent: Sequence[str] = ()) -> None:
    """Export tables to a folder, and remove an earlier export's files for the `absent` keys."""
    sections = "".join(f"\n## {table.title}\n\n{table.markdown()}" for table in tables)
    text = f"# {title}\n\n{LEGEND}\n{sections}"
    page = exports.Output(folder / "tables.md", text.encode(), f"# .*{_AFTER_TITLE}")
    paths = [(t, folder / f"{t.key}{suffix}") for t in tables for suffix in SUFFIXES]
    files = [page, *(table.export_file(path) for table, path in paths)]
    # Where no export was before, a file of such a name was put there by the user.
    outdated = [
        exports.Output(folder / f"{key}{suffix}", b"", beginning)
        for key in (absent if page.is_earlier_export() else ())
        for suffix, beginning in ((".csv", _CSV_BEGINNING), (".tex", _TEX_BEGINNING))
    ]
    if folder.parent.parent == workspace.home() / "results" and folder.name == "tables":
        files = [file._replace(beginning="") for file in files]  # all that is there is ours
    exports.write("tables", files)
    exports.remove(outdated)


def holds_tables(folder: Path, corpus: str) -> bool:
    """Whether the last export to the folder was of that corpus."""
    beginning = f"# {re.escape(corpus)}(, .*)?{_AFTER_TITLE}"
    return exports.Output(folder / "tables.md", b"", beginning).is_earlier_export()


def as_json(data: Any) -> Any:
    """Convert data, dataclasses included, to plain JSON values. NaN and infinity become None."""
    return json.loads(json.dumps(data, default=vars), parse_constant=lambda _: None)


def p_value(p: float) -> str:
    if math.isnan(p):
        return "n/a"
    return f"< {_SMALLEST_P}" if p < _SMALLEST_P else f"{p:.3f}"


def inert(cell: object) -> object:
    """Put an apostrophe before CSV text that a spreadsheet would otherwise run as a formula."""
    if not isinstance(cell, str) or re.fullmatch(r"[+-]?[\d.]+", cell):
        return cell
    return f"'{cell}" if re.match(r"[\t\r]|\s*[=+\-@]", cell) else cell


def _latex_column(title: str, cells: Sequence[Cell], exact: bool, first: bool) -> list[str]:
    """A column's alignment, its heading and its cells, as LaTeX.

    Scores take two columns, so that the figures line up whatever follows them.
    """
    if not any(isinstance(cell, Score) for cell in cells):
        numbers = not first and all(re.fullmatch(r"[\d.,]*M?", str(cell)) for cell in cells)
        return ["r" if numbers else "l", *(tex(str(text)) for text in (title, *cells))]

    def both_parts(cell: Cell) -> str:
        if isinstance(cell, str):
            return rf"\multicolumn{{2}}{{c}}{{{tex(cell)}}}"
        parts = cell.figure, f"{cell.marks} {cell.interval(exact)}".strip()
        figure, after = (tex(part.replace("-", "\N{MINUS SIGN}")) for part in parts)
        return (rf"\textbf{{{figure}}}" if cell.best else figure) + rf" & {{\scriptsize {after}}}"

    return [r"r@{\,}l", *map(both_parts, [title, *cells])]


def _csv_columns(title: str, cells: Sequence[Cell]) -> list[list[object]]:
    """Expand a table's column into CSV columns: for scores the value, low, high and any marks."""
    if not any(isinstance(cell, Score) for cell in cells):
        return [[title, *cells]]
    headings = [title, f"{title} low", f"{title} high", f"{title} mark"]
    *figures, marks = map(list, zip(headings, *map(_csv_fields, cells), strict=True))
    return [*figures, marks] if any(marks[1:]) else figures


def _csv_fields(cell: Cell) -> list[object]:
    if isinstance(cell, str):
        return [cell, "", "", ""]
    estimate = cell.estimate
    ends = ["", ""] if math.isnan(estimate.low) else [estimate.low, estimate.high]
    return [estimate.value, *ends, ("≤" * cell.bound + cell.marks + " best" * cell.best).strip()]
