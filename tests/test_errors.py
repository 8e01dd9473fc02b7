import os
import pickle

from core import PLUGINS
from core.errors import NotDownloaded, Option, Unusable, UserError
from core.wording import listing


def label(option):
    return f"“{option.name.title()}”"


def test_an_option_is_a_flag_to_a_command_and_a_label_to_a_page():
    error = UserError("A file called --name has no ", Option("column", "time=none"), ".")
    assert str(error) == "A file called --name has no --column time=none."
    assert error.worded(label) == "A file called --name has no “Column”."
    assert pickle.loads(pickle.dumps(error)).worded(label) == error.worded(label)


def test_an_error_without_options_reads_the_same_on_a_page():
    error = NotDownloaded("some/model")
    assert error.worded(label) == str(error)
    assert "friendshot download some/model" in str(error)


def test_the_command_that_trains_a_system_names_the_plug_ins(monkeypatch):
    monkeypatch.setenv(PLUGINS, os.pathsep.join(["a.py", "my code.py"]))
    command = Unusable("It is missing.", "town", "mine").command
    assert command.endswith("--system mine --plugin a.py --plugin 'my code.py'")


def test_names_that_hold_commas_are_listed_with_semicolons():
    assert listing(["a", "b", "c"]) == "a, b and c" and listing(["a, b", "c"]) == "a, b and c"
    assert listing(["a", "a, b", "c"]) == "a; a, b; and c"
