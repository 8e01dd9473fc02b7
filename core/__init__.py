"""Everything but the browser app. The public names are those of `friendshot.py`."""

VERSION = "0.3.0"
