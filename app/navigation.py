"""The pages, in the order of the menu."""

import streamlit as st
from streamlit.navigation.page import Page


def explore() -> Page:
    return st.Page("views/explore.py", title="Explore", icon=":material/hub:", default=True)


def adapt() -> Page:
    return st.Page("views/adapt.py", title="Adapt", icon=":material/trending_down:")
