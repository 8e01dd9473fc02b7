"""The app's navigation: streamlit run app/main.py"""

import sys
from importlib import import_module
from pathlib import Path

# Streamlit puts only this folder on the path, and a checkout need not be installed.
ROOT = Path(__file__).resolve().parent.parent
if str(ROOT) not in sys.path:
    sys.path.insert(0, str(ROOT))

import streamlit as st

from app import navigation
from app.widgets import text

st.set_page_config("Friendshot", ROOT / "assets" / "icon.svg", layout="wide")
st.logo(ROOT / "assets" / "icon.svg")
text.load_styles()
with st.spinner("Starting Friendshot"):
    import_module("app.resources")  # brings in torch, which would leave the first page blank
with text.explained():
    st.navigation([navigation.explore(), navigation.adapt()], position="top").run()
