"""The pages, in the order of the menu."""

import streamlit as st
from streamlit.navigation.page import Page

from app import link

_TITLES = {
    "explore": "Explore",
    "adapt": "Adapt",
    "compare": "Compare",
    "what_if": "What if",
    "cases": "Cases",
    "embeddings": "Embeddings",
    "results": "Results",
    "studies": "Studies",
    "data": "Data",
}


def page(name: str) -> Page:
    return st.Page(f"views/{name}.py", title=_TITLES[name], default=name == "explore")


def menu() -> list[Page]:
    return list(map(page, _TITLES))


def go(name: str, label: str, **view: object) -> None:
    """A link to a view of another page."""
    query = link.shared() | {key: str(value) for key, value in view.items()}
    st.page_link(page(name), label=label, icon=":material/arrow_forward:", query_params=query)
