"""Everything but the browser app. The public names are those of `friendshot.py`."""

VERSION = "0.3.0"
PLUGINS = "FRIENDSHOT_PLUGINS"  # the variable that holds the files which `--plugin` named
