"""One table of the user's choice, as text, LaTeX, CSV, JSON and a DataFrame."""

import csv
import re
from dataclasses import replace

import pytest

import friendshot
from core.analysis import figure
from core.analysis.cases import Catalogue
from core.evaluation import report, results, tables
from core.evaluation.seeds import pooled
from tests.app.pages import opened, words

ROWS = ["paml", "transformer", "random"]
CHOICE = ["results", "--corpus=plays", "--systems", *ROWS, "--against=PCM-TA"]


@pytest.fixture(scope="module")
def plays():
    return results.load("plays")


def test_the_latex_has_bold_stars_aligned_figures_a_label_and_the_signature(plays, tmp_path, ask):
    out = tmp_path / "main.tex"
    ask(*CHOICE, "--metrics", "Perplexity,BLEU-4", "length", f"--out={out}")
    source = out.read_text("ascii")
    assert r"\label{tab:main}" in source and r"{tabular}{lr@{\,}lr@{\,}lr@{\,}l}" in source
    assert re.search(r"^% Signature: .*corpus:", source, re.MULTILINE)
    rows = [line.split(" & ") for line in source.splitlines() if line.startswith("{")][1:]
    assert [row[0] for row in rows] == ["{PAML}", "{Transformer}", "{Random reply}", "{PCM+TA}"]

    labels, ours = [*ROWS, "pcm-ta"], plays.replies["pcm-ta"]
    by_label = dict(zip(labels, rows, strict=True))
    assert by_label.pop("random")[1] == r"\multicolumn{2}{c}{}"
    best = min(by_label, key=lambda label: plays.replies[label].value("ppl"))
    for label, row in by_label.items():
        value = f"{plays.replies[label].value('ppl'):.2f}"
        assert row[1] == (rf"\textbf{{{value}}}" if label == best else value)
        for metric, after in (("ppl", row[2]), ("bleu4", row[4])):
            assert ("*" in after) == plays.replies[label].minus(ours, metric).beyond_noise
        assert "textbf" not in row[5]  # no length is the best


def test_csv_json_and_the_dataframe_have_the_same_figures(tmp_path, ask):
    data = ask(*CHOICE, "--metrics", "bpb", f"--out={tmp_path / 'a.csv'}")
    frame = friendshot.results("plays", ROWS, "bpb", against="pcm-ta", out=tmp_path / "b.csv")
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()
    assert list(frame.index) == list(data["systems"]) == [*ROWS, "pcm-ta"]
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        row = next(csv.DictReader(file))
    paml = frame.loc["paml"]
    assert float(row["Bits per byte"]) == paml.bpb == data["systems"]["paml"]["bpb"]["value"]
    gap = ask("results", "--corpus=plays", "--compare", "paml", "pcm-ta")["difference"]["bpb"]
    assert data["differences"]["paml"] == {"bpb": gap}
    assert (paml.bpb_difference, paml.bpb_p) == (gap["value"], gap["p"])
    assert frame.loc["random"].drop(["name", "signature"]).isna().all()


def test_by_default_each_run_of_the_backbone_has_a_row(plays):
    frame = friendshot.results("plays", backbone="pretrained")
    assert frame.loc["pcm-ta", "ppl"] == plays.replies["pcm-ta-head"].value("ppl")
    assert not any("@" in label for label in frame.index)


def test_perplexities_over_different_tokens_have_no_best_and_no_stars(plays):
    table = report.select(plays, ["pcm-ta-head"], ["ppl", "bpb"], "pcm-ta").table()
    (_, head_ppl, head_bits), (_, small_ppl, _) = table.rows
    assert not (head_ppl.best or small_ppl.best or head_ppl.marks)
    assert head_bits.best and head_bits.marks == "*" and "different tokens" in table.note


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--systems", "nobody"], "no result for 'nobody'"),
        (["--metrics", "rouge"], "no metric 'rouge'"),
        (["--systems", "random", "--metrics", "ppl"], "None of these systems has ppl"),
        (["--out", "table.docx"], ".tex or .csv"),
        (["--out", "mine.tex"], "not an earlier export"),
        (["--against", "paml", "--compare", "paml", "pcm-ta"], "Leave out --compare"),
    ],
)
def test_a_wrong_choice_is_refused(project, refusal, flags, problem):
    (project / "mine.tex").write_text(r"\section{Mine}")
    assert problem in refusal("results", "--corpus=plays", *flags)


def test_the_results_page_offers_the_same_table(monkeypatch):
    monkeypatch.setattr("app.access.is_owner", lambda: True)
    view = {"corpus": "chitchat", "backbone": "small", "view": "Your table"}
    page = opened("results", **view)
    page.multiselect(key="rows").set_value(ROWS)
    assert not page.multiselect(key="metrics").set_value(["bpb"]).run().exception
    (drawn,) = (e.proto.body for e in page.get("html") if 'data-table="results"' in e.proto.body)
    table = report.select(results.load("chitchat"), ROWS, ["bpb"], "pcm-ta").table()
    shown = re.findall(r"<td[^>]*>(<b>)?([\d.]+)(?:</b>)?(\*?)<small>", drawn)
    assert shown == [("<b>" * s.best, s.figure, s.marks) for s in table.scores] != []
    assert "Choose some systems" in words(page.multiselect(key="rows").set_value([]).run())


@pytest.mark.parametrize(("name", "export"), [("c.tex", figure.latex), ("c.html", figure.html)])
def test_a_case_exports_as_its_page_exports_it(project, ask, refusal, name, export):
    flags = ["case", "--corpus=chitchat", f"--out={name}", "--systems", "PCM-TA", "paml"]
    catalogue = Catalogue(friendshot.load_corpus("chitchat"), results.load("chitchat"))
    leads = catalogue.leads("pcm-ta", "paml")
    assert leads[ask(*flags)["case"]] == leads.max()
    ask(*flags, "--number=7")
    case = catalogue.case(7, ["pcm-ta", "paml"]).redacted(catalogue.corpus)
    assert (project / name).read_text("utf-8") == export(case)
    assert "from 0 to 1499" in refusal(*flags, "--number=-1")
    assert "no case of 'nobody'" in refusal(*flags, "nobody")
    (project / name).write_text("my thesis")
    assert "not an earlier export" in refusal(*flags)


def test_every_table_of_runs_that_were_trained_unlike_says_so(plays):
    small = pooled(plays).on("small")
    small.replies = {s: small.replies[s] for s in ("pcm-ta", "paml")}
    origin = small.origins["pcm-ta"]
    small.origins["pcm-ta"] = replace(origin, settings=origin.settings | {"steps": 7})
    made = [tables.comparison(small, ["pcm-ta", "paml"], ""), tables.friend_counts(small)]
    for table in (*made, tables.paired(small), tables.over_margins(small)):
        assert "Settings (not equal)" in table.csv() and "steps=7" in table.csv()
    small.origins["mine"] = replace(origin, system="mine", settings={})
    small.replies["mine"] = small.replies["paml"]
    assert tables.likelihood(small).rows[-1][-1] == ""  # and not "untrained", which we can't know


def test_a_paired_test_marks_a_loss_that_is_only_a_bound():
    table = tables.comparison(results.load("plays"), ["vhucm-f-sn", "paml"], "Two systems")
    bounds = {(row[0], n) for row in table.rows for n in (1, 2) if row[n].bound}
    assert bounds == {("ppl", 1), ("bpb", 1)}
    assert "upper bound is known of the loss of VHUCM+F+SN" in table.note
