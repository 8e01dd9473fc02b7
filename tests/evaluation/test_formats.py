"""What a table says in each format, and that a real TeX accepts every export."""

import csv
import io
import math
import os
import shutil
import subprocess

import pytest

from core.analysis import figure, standings
from core.analysis.cases import Answer, Case
from core.analysis.marks import KINDS, Mark
from core.evaluation import formats, latex, paper, report, results, tables
from core.evaluation.formats import Score, Table, p_value
from core.evaluation.intervals import Difference, Estimate
from core.settings import Sampling
from core.study.report import report as study_report
from friendshot import Pair
from tests.study.simulation import simulate
from tests.support import invented_study

AWKWARD = "[*] ≥ 5% of $x_1 & \\input{a}\n\n👍🏽❤️ café ¿þ? 你好 שלום \x00\x7f\ud83d"


@pytest.mark.parametrize("heading", ["Gain", "Gain, in %", 'The "gain"'])
@pytest.mark.parametrize("cell", ["text", Score(Estimate(2, 1, 3), 1)])
def test_a_table_replaces_its_own_earlier_export_whatever_its_headings(tmp_path, heading, cell):
    for system in ("First", "Second"):
        table = Table("gains", "Gains", ["System", heading], [[system, cell]])
        formats.write(tmp_path, "town", [table])
        assert system in (tmp_path / "gains.csv").read_text("utf-8-sig")


def test_a_lopsided_interval_gives_both_ends():
    assert Score(Estimate(5.09, 4.55, 6.92), 2).text() == "5.09 [4.55, 6.92]"
    assert Score(Estimate(5.09, 4.0, 6.2), 2).text() == "5.09 ±1.10"
    assert Score(Estimate(3, math.nan, math.nan), 2).text() == "3.00"
    assert [p_value(p) for p in (0.0004, 0.001)] == ["< 0.001", "0.001"]


def test_downloads_keep_the_marks_and_say_what_they_mean():
    rows = [
        ["=A", Score(Estimate(2, 1, 3), 1, True, "▲"), Score(Difference(-2, -3, -1, 0.01), 0)],
        ["B", Score(Estimate(4, math.nan, math.nan), 1), "-0.5"],
    ]
    table = Table("key", "Title", ["System", "x", "y"], rows, note="▲ is above B.")
    first, second = csv.DictReader(io.StringIO(table.csv()))
    assert (first["System"], first["x mark"], first["y mark"]) == ("'=A", "≤▲", "*")
    assert (second["x low"], second["y"], second["y low"]) == ("", "-0.5", "")
    for meaning in ("is above B.", "beyond noise", "upper bound"):
        assert meaning in first["Note"] and meaning in table.latex()
    assert Table("key", "Empty", ["System", "x"], []).csv() == "System,x\r\n"


def test_emoji_are_named_and_other_scripts_are_kept_for_engines_that_have_them():
    assert latex.tex("é ≥ 👍") == r"é $\ge$ [thumbs up sign]"
    assert latex.tex("你好") == r"\unicodetext{你好}{[U+4F60 U+597D]}"


def test_every_latex_export_compiles(home, tmp_path):
    if not shutil.which("pdflatex") and not os.environ.get("CI"):
        pytest.skip("needs pdfLaTeX with booktabs and xcolor")
    found = results.load("chitchat")
    systems = list(found.origins)[:3]
    made = [*tables.tables(found), standings.marked(found, "Marked", systems, systems[0])]
    made.append(report.select(found, systems, against=systems[0]).table("my table_é#"))
    made += [found for found in vars(paper).values() if isinstance(found, Table)]
    made.append(Table("key", AWKWARD, [AWKWARD], [[AWKWARD], ["*"]], note=AWKWARD))
    exports = [table.latex() for table in made]
    for mode in ("scales", "pairwise"):
        study = invented_study(mode, {"a": "good", "b": "poor"}, mode, speakers=3, raters=2)
        simulate(study)
        study.exclude(2, AWKWARD[:-1])
        exports.append(study_report(study).latex())
    reply = tuple(Mark(AWKWARD, kind) for kind in (*KINDS, ""))
    answer = Answer("paml", AWKWARD, "0" * 16, Sampling(), reply, 1.5)
    pair = Pair(AWKWARD, AWKWARD, (AWKWARD,))
    exports.append(figure.latex(Case("town", "s1", AWKWARD, pair, (answer,), "👍" * 2000)))
    exports.append(latex.fragment(latex.tex(chr(code)) for code in range(0x3000)))

    # Each is in a group, so that it can't lean on a macro of the one before.
    body = "".join(f"{{\n{export}}}\\clearpage\n" for export in exports)
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx,xcolor}"
    document = f"{preamble}\\begin{{document}}\n{body}\\end{{document}}\n"
    (tmp_path / "all.tex").write_bytes(document.encode(errors="replace"))
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    log = (tmp_path / "all.log").read_text("latin-1")
    assert done.returncode == 0 and "Missing character" not in log, log[-2000:]
