"""A case as a figure, in HTML and in LaTeX, with the commands that make its replies again."""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from html import escape
from pathlib import Path

from core.analysis.cases import Answer, Case
from core.analysis.marks import KINDS, Mark
from core.errors import UserError
from core.evaluation.latex import fragment, row, tex
from core.systems.condition import Condition
from core.systems.recipe import Recipe
from core.wording import speaker_name
from core.workspace import exports

# The paper's colours. Each kind also has its own line, for print and for colour-blind readers.
# A title shows only to a mouse, so a word that is tapped or tabbed to shows it at the page's foot.
STYLE = """
[class^="fs-from-"] { border-radius: 0.2em; text-underline-offset: 0.2em; }
.fs-from-query { background: #fa525233; text-decoration: underline solid; }
.fs-from-own { background: #339af033; text-decoration: underline double; }
.fs-from-friend { background: #40c05733; text-decoration: underline dashed; }
bdi > [title]:focus { outline: 2px solid #748ffc; }
bdi > [title]:focus::after { background: #212529; border-radius: 0.5em; bottom: 1em; color: #fff;
  content: attr(title); font-size: 0.9rem; inset-inline: 1em; margin: auto; max-height: 40vh;
  max-width: 40em; overflow: hidden; padding: 0.6em 0.9em; position: fixed; white-space: pre-wrap;
  z-index: 1000; }
.fs-case table { border-collapse: collapse; width: 100%; }
.fs-case th, .fs-case td { border-bottom: 1px solid #8884; padding: 0.3em 0.5em; text-align: left;
  vertical-align: top; }
.fs-case td { overflow-wrap: anywhere; white-space: pre-wrap; }
.fs-case p { margin: 0.5em 0 0; }
.fs-case th { font-weight: 600; width: 11em; }
.fs-case .fs-bits { opacity: 0.75; text-align: right; white-space: nowrap; width: 1%; }
"""
LEGEND = "Shared with " + ", ".join(
    f'<span class="fs-from-{k}">{v}</span>' for k, v in KINDS.items()
)
_SCORED = " Each figure is that system's bits per byte on the real reply: lower is better."
_NO_REPLY = "(Scored without writing a reply.)"
_TEX = {
    "query": r"\textcolor{red}{\underline{%s}}",
    "own": r"\textcolor{blue}{\textbf{%s}}",
    "friend": r"\textcolor{green!50!black}{\textit{%s}}",
    "": "%s",
}


def legend(recipe: Recipe) -> str:
    """What the marks in a system's reply mean, as HTML."""
    if recipe.is_voice:
        return (
            'Marked words were raised by <span class="fs-from-own">the speaker\'s use</span> or '
            '<span class="fs-from-friend">a friend\'s</span>'
        )
    return LEGEND.replace("Shared with", "From") if recipe.memory else LEGEND


def marked(marks: Iterable[Mark]) -> str:
    """A reply as HTML, with its marked words coloured and their sources as titles."""

    def span(mark: Mark) -> str:
        kind = f' class="fs-from-{mark.kind}"' if mark.kind in KINDS else ""
        text, source = escape(mark.text), escape(mark.source)
        return f'<span{kind} title="{source}" tabindex="0">{text}</span>' if source else text

    return f"<bdi>{''.join(map(span, marks))}</bdi>"


def table(case: Case) -> str:
    """A case as an HTML table, which needs STYLE."""
    rows = "".join(
        f"<tr><th><bdi>{escape(label)}</bdi></th><td>{marked(marks)}</td><td "
        f'class="fs-bits">{bits}</td></tr>'
        for label, marks, bits in _rows(case)
    )
    scored = _SCORED if case.pair.response else ""
    note = f"<p><bdi>{escape(case.note)}</bdi></p>" if case.note else ""
    return f'<div class="fs-case"><table>{rows}</table><p>{LEGEND}.{scored}</p>{note}</div>'


def commands(case: Case) -> list[str]:
    """For each reply, the command that prints it, with its checkpoint's digest as a comment."""
    return [_command(case, answer) for answer in case.answers if answer.sampling]


def html(case: Case) -> str:
    """A case as a whole HTML page."""
    title = escape(f"{speaker_name(case.corpus, case.handle)}, {case.corpus}")
    script = escape("\n".join(commands(case)))
    return (
        f'<!doctype html>\n<meta charset="utf-8">\n<title>{title}</title>\n<style>{STYLE}'
        "body { font: 16px/1.5 system-ui, sans-serif; margin: 2em auto; max-width: 60em; }\n"
        f"pre {{ white-space: pre-wrap; }}</style>\n{table(case)}\n"
        f"<details><summary>Seeds and checkpoints</summary><pre>{script}</pre></details>\n"
    )


def latex(case: Case) -> str:
    """A case as a LaTeX figure, with its commands in comments."""
    notes = ["Needs booktabs and xcolor."]
    notes += [line for command in commands(case) for line in re.split("[\r\n]", command)]
    rows = (
        row([tex(label), "".join(_TEX[m.kind] % tex(m.text) for m in marks), bits])
        for label, marks, bits in _rows(case)
    )
    legend = ", ".join(_TEX[kind] % name for kind, name in KINDS.items())
    scored = _SCORED if case.pair.response else ""
    speaker = tex(speaker_name(case.corpus, case.handle))
    lines = [
        *(f"% {note}" for note in notes),
        r"\begin{figure*}\centering\small",
        r"\begin{tabular}{p{0.2\linewidth}p{0.62\linewidth}r}\toprule",
        *rows,
        r"\bottomrule\end{tabular}",
        rf"\caption{{Replies for {speaker}. Marked: words from {legend}.{scored}}}",
        rf"\par {tex(case.note)}",  # a long note would overflow the box that a caption is tried in
        r"\end{figure*}",
    ]
    return fragment(lines)


def write(case: Case, path: Path) -> None:
    """Export a case as HTML or LaTeX, by the path's suffix, over nothing but an earlier case."""
    if not (kind := {".html": html, ".tex": latex}.get(path.suffix.lower())):
        raise UserError(f"A case is written as .tex or .html, and not as {path.name}.")
    beginning = (
        r"(?s:<!doctype html>.*\.fs-case table )|(\\providecommand.*\n)?% Needs booktabs and x"
    )
    exports.write("a case", [exports.Output(path, kind(case).encode(errors="replace"), beginning)])


def _rows(case: Case) -> Iterator[tuple[str, Iterable[Mark], str]]:
    """Each row of a case's table: its label, its text, and its bits per byte, if any."""
    yield "Speaker", [Mark(speaker_name(case.corpus, case.handle))], ""
    yield from (("Earlier", [Mark(turn)], "") for turn in case.pair.context)
    yield "Query", [Mark(case.pair.query)], ""
    if case.pair.response:
        yield "Real reply", [Mark(case.pair.response)], ""
    for answer in case.answers:
        bits = "" if answer.bits_per_byte is None else f"{answer.bits_per_byte:.2f}"
        yield answer.name, answer.reply if answer.sampling else [Mark(_NO_REPLY)], bits


def _command(case: Case, answer: Answer) -> str:
    condition = Condition.parse(answer.system)
    system = answer.source or replace(condition.plain, run=answer.run or condition.run)
    flags: dict[str, object] = {"corpus": case.corpus, "system": system, "speaker": case.speaker}
    if answer.lm:
        flags["lm"] = answer.lm
    if condition.friends != "real":
        flags["friends"] = condition.friends
    flags |= {name.replace("_", "-"): value for name, value in vars(answer.sampling).items()}
    del flags["copy-limit"]  # no page changes it
    words = [f"--{name}={value}" for name, value in flags.items()]
    words += [f"--context={turn}" for turn in case.pair.context]
    if answer.scored:  # sampling it again would round differently, or need weights that are gone
        words.append("--scored")
    return f"friendshot reply {shlex.join([*words, '--', case.pair.query])}  # {answer.digest}"
