"""Training from the Data page: what to train, how long that takes, and how it is going."""

from collections.abc import Sequence

import streamlit as st

from app import link, navigation, own_systems, resources, training_time
from app.widgets import colours, downloading, plots, tables, text, verdicts
from core.analysis import standings
from core.data.corpus import Corpus
from core.evaluation import plan
from core.evaluation.seeds import pooled
from core.evaluation.tables import friends
from core.settings import resolve
from core.systems.loading import trained_systems
from core.systems.recipes import PRETRAINED, RECIPES, listed, on_backbone, recipe_of
from core.wording import counted, listing
from core.workspace import jobs
from core.workspace.runs import own_runs

_BUSY = ("running", "stopping")
_PRESETS = {"tiny": "tiny: quick and rough", "demo": "demo: as the bundled models"}
_FEW_PAIRS = 20_000  # with fewer, a model that is trained from nothing hardly learns to write


def panel(corpus: Corpus) -> None:
    """Draw the progress of the corpus's training job, or else the form that starts one."""
    job = jobs.status(corpus.name)
    if job and job.state in _BUSY:
        _follow(corpus)
    else:
        if job:
            _ended(corpus, job)
        _choose(corpus)


def _choose(corpus: Corpus) -> None:
    """Draw the form that starts a job, with the recommended systems chosen."""
    systems, preset, why = _recommended(corpus, link.backbone())
    text.heading("Train", why)
    needed = {name: RECIPES[name].language_model(resolve({})) for name in listed(backbone=None)}
    absent = {model for model in set(needed.values()) if model and not downloading.is_ready(model)}
    left, right = st.columns([3, 2], gap="medium")
    usual = [name for name in systems if needed[name] not in absent] or systems
    link.texts("train", usual, corpus.name, listed(backbone=None).__contains__)
    chosen = left.multiselect(
        "Systems",
        listed(backbone=None),
        format_func=lambda name: RECIPES[name].name + (" · recommended" if name in systems else ""),
        key="train",
        placeholder="Choose systems to train",
        wrap=True,
        select_all=False,
    )
    preset = link.option("size", list(_PRESETS), preset, scope=corpus.name)
    right.radio("Size", _PRESETS, format_func=_PRESETS.get, key="size", horizontal=True)
    _explain_prerequisites(chosen)
    key = f"train on {corpus.fingerprint}"  # a tab whose corpus is gone must not train on another
    blocked = any(needed[name] in absent for name in chosen)
    with st.container(horizontal=True, vertical_alignment="center"):
        if st.button("Train and score", key, type="primary", disabled=blocked or not chosen):
            with text.explained():
                jobs.start(corpus.name, chosen, preset)
                st.rerun()
        if chosen:
            minutes = max(1, round(training_time.minutes(corpus, chosen, preset)))
            span = f"{minutes} min" if minutes < 120 else f"{minutes / 60:.0f} hours"
            st.caption(f"Roughly {span} on this machine's CPU. It goes on if you close the tab.")
    for model in sorted(absent.intersection(needed[name] for name in (*chosen, *systems))):
        downloading.offer(model)


@st.fragment(run_every=2)
def _follow(corpus: Corpus) -> None:
    """Draw a running job's progress and loss curves, anew every two seconds."""
    job = jobs.status(corpus.name)
    if not job or job.state not in _BUSY:
        st.rerun()
    names = listing([recipe_of(name).name for name in job.systems])  # the app may lack its plug-in
    text.heading(
        f"{'Stopping' if job.state == 'stopping' else 'Training and scoring'}: {names}", job.doing
    )
    _explain_prerequisites(job.systems)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.button(
            "Stop training",
            on_click=jobs.stop,
            args=(corpus.name,),
            disabled=job.state != "running",
        )
        _ready(corpus, job)
    _curves(corpus)


def _ended(corpus: Corpus, job: jobs.Job) -> None:
    """Draw how the last job ended, and what its scores say of friends."""
    notes = {"finished": "", "stopped": "What it had done is saved.", "failed": job.doing}
    text.heading(f"Training {job.state}", notes[job.state])
    with st.container(horizontal=True, vertical_alignment="center"):
        if job.state != "finished" and st.button(
            "Resume", f"resume {corpus.fingerprint}", type="primary"
        ):
            with text.explained():
                jobs.start(corpus.name, job.systems, job.preset)
                st.rerun()
        _ready(corpus, job)
    results = pooled(resources.results(corpus.name))
    if (table := friends(results)).rows:
        verdicts.show(verdicts.friends(results))
        note = "Friends help here if a gain is above 0 and has a *."
        tables.show(table, note, colours.by_name(results))
    _curves(corpus)


def _ready(corpus: Corpus, job: jobs.Job) -> None:
    """Draw a link to a chat with the job's best system, once one has a checkpoint."""
    ready = {*job.systems} & {*trained_systems(corpus)}
    if best := next((name for name in (*plan.TO_TALK_TO, *job.systems) if name in ready), None):
        backbone = RECIPES[best].backbone_flag
        navigation.go("chat", "Talk to a newcomer", system=best, backbone=backbone)


def _curves(corpus: Corpus) -> None:
    own = (name for name in RECIPES if own_runs(corpus.name, name))
    logs = {name: (RECIPES[name].name, standings.training_log(corpus.name, name)) for name in own}
    if any(log for _, log in logs.values()):
        text.note(f"Lower is better. {verdicts.training(dict(logs.values()))}")
        for column, kind in zip(st.columns(2), ("train", "validation"), strict=True):
            with column:
                plots.show(plots.training(logs, f"{kind}_loss"), "step", f"{kind} loss", 240, kind)


def _explain_prerequisites(systems: Sequence[str]) -> None:
    if needed_by := training_time.prerequisites(systems):
        reasons = [f"{RECIPES[s].name}, for {RECIPES[by].name}" for s, by in needed_by.items()]
        text.note(
            "A system begins with the weights of a model that was pretrained on everyone's "
            f"replies, so that is trained first, unless it is already: {'; '.join(reasons)}."
        )


def _recommended(corpus: Corpus, backbone: str) -> tuple[list[str], str, str]:
    """The systems that are worth training on a corpus, the preset, and the reason in words.

    A system that already has current scores is never among them.
    """
    results = resources.results(corpus.name)
    systems, preset, why = _suited(corpus, backbone)
    if on_backbone(plan.OURS, backbone) not in results.replies:
        backbone = RECIPES[systems[-1]].backbone_flag  # the one that suits the corpus
    papers_method = on_backbone(plan.OURS, backbone)
    if plug_ins := [s for s in own_systems.plug_ins(backbone) if s not in results.replies]:
        systems = [*plug_ins, papers_method]
        if papers_method in results.replies and results.origins[papers_method].preset in _PRESETS:
            preset = results.origins[papers_method].preset
        why = "Your plug-ins have no current scores here. Train them at the same size as PCM+TA."
    if not (unscored := [system for system in systems if system not in results.replies]):
        names = listing([RECIPES[system].name for system in systems])
        why = f"{names} are already trained and scored here. Choose any others that you want."
    return unscored, preset, why


def _suited(corpus: Corpus, backbone: str) -> tuple[list[str], str, str]:
    """The built-in systems and the preset that suit a corpus's size, and the reason in words."""
    heads = [on_backbone(name, PRETRAINED) for name in (plan.OURS, plan.RIVAL)]
    if corpus.training_pairs < _FEW_PAIRS:
        why = (
            f"A chat needs no training. With {counted(corpus.training_pairs, 'pair')}, a model "
            "trained from nothing will hardly write sense, so for scores use the pretrained "
            "backbone, which already knows English. Another language needs another model: see "
            "Pretrained models in docs/training.md."
        )
        return heads, "tiny", why
    paper = "PCM+TA is the paper's method, and PAML is that without friends."
    if backbone == PRETRAINED:
        return heads, "demo", f"The language model reads the pairs once, for all systems. {paper}"
    why = "There is enough text to train from nothing. Friend memory gains most from friends. "
    return ["friend-memory", plan.OURS, plan.RIVAL], "demo", why + paper
