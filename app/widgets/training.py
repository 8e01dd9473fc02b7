"""Starts training, and follows it."""

import streamlit as st

from app import link, navigation, resources
from app.widgets import downloading, measuring, plots, tables, text
from core.analysis import advice, standings
from core.data.corpus import Corpus
from core.evaluation import plan
from core.evaluation.tables.controls import friends
from core.settings import resolve
from core.systems.loading import trained_systems
from core.systems.recipes import PRETRAINED, RECIPES, SMALL, listed
from core.workspace import jobs
from core.workspace.runs import own_runs

_BUSY = ("running", "stopping")
_PRESETS = {"tiny": "tiny: quick and rough", "demo": "demo: as the bundled models"}


def panel(corpus: Corpus) -> None:
    job = jobs.status(corpus.name)
    if job and job.state in _BUSY:
        _follow(corpus)
    else:
        if job:
            _ended(corpus, job)
        _choose(corpus)


def _choose(corpus: Corpus) -> None:
    systems, preset, why = advice.recommended(corpus, link.backbone())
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
        select_all=False,
    )
    preset = link.option("size", list(_PRESETS), preset, scope=corpus.name)
    right.radio("Size", _PRESETS, format_func=_PRESETS.get, key="size", horizontal=True)
    blocked = any(needed[name] in absent for name in chosen)
    with st.container(horizontal=True, vertical_alignment="center"):
        if st.button("Train and score", type="primary", disabled=blocked or not chosen):
            with text.explained():
                jobs.start(corpus.name, chosen, preset)
                st.rerun()
        if chosen:
            minutes = max(1, round(advice.minutes(corpus, chosen, preset)))
            span = f"{minutes} min" if minutes < 120 else f"{minutes / 60:.0f} hours"
            st.caption(f"Roughly {span} on this machine's CPU. It goes on if you close the tab.")
    for model in sorted(absent.intersection(needed[name] for name in (*chosen, *systems))):
        downloading.offer(model)


@st.fragment(run_every=2)
def _follow(corpus: Corpus) -> None:
    job = jobs.status(corpus.name)
    if not job or job.state not in _BUSY:
        st.rerun()
    names = ", ".join(RECIPES[name].name for name in job.systems)
    text.heading(
        f"{'Stopping' if job.state == 'stopping' else 'Training and scoring'}: {names}", job.doing
    )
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
    notes = {"finished": "", "stopped": "What it had done is saved.", "failed": job.doing}
    text.heading(f"Training {job.state}", notes[job.state])
    with st.container(horizontal=True, vertical_alignment="center"):
        if job.state != "finished" and st.button("Resume", type="primary"):
            with text.explained():
                jobs.start(corpus.name, job.systems, job.preset)
                st.rerun()
        _ready(corpus, job)
    results = resources.results(corpus.name)
    if (table := friends(results)).rows:
        note = "Friends help here if a gain is above 0 and has a *."
        tables.show(table, note, measuring.dots(results))
    _curves(corpus)


def _ready(corpus: Corpus, job: jobs.Job) -> None:
    ready = {*job.systems} & {*trained_systems(corpus)}
    if best := next((name for name in (*plan.TO_TALK_TO, *job.systems) if name in ready), None):
        backbone = PRETRAINED if RECIPES[best].twin else SMALL
        navigation.go("chat", "Talk to a newcomer", system=best, backbone=backbone)


def _curves(corpus: Corpus) -> None:
    own = (name for name in RECIPES if own_runs(corpus.name, name))
    logs = {name: (RECIPES[name].name, standings.training_log(corpus.name, name)) for name in own}
    if any(log for _, log in logs.values()):
        for column, kind in zip(st.columns(2), ("train", "validation"), strict=True):
            with column:
                plots.show(plots.training(logs, f"{kind}_loss"), "step", f"{kind} loss", 240, kind)
