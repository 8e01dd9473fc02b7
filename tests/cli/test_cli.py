import pkgutil

import pytest

from core import workspace
from core.cli import main, parser
from core.data.homophily import homophily
from core.importing.sources import load_corpus
from core.study.store import Study
from tests.support import ROOT, set_flags, start, train, train_flags
from tests.systems.test_plugins import unload


def test_from_a_new_corpus_to_a_reply(home, ask):
    made = ask("synthesize", "--name", "town", "--speakers", "60", "--shots", "3", "--replace")
    report = ask("inspect", "--corpus", "town")
    assert report == made
    assert (report["speakers"], report["pairs"], len(report["newcomers"])) == (60, 2400, 11)
    corpus = load_corpus("town")
    assert report["edges"] == corpus.network().number_of_edges()
    assert report["homophily"] == pytest.approx(homophily(corpus).ratio)

    assert ask("train", *train_flags())["finished"]
    speaker = report["newcomers"][1]
    command = ["reply", "--corpus", "town", "--speaker", speaker, "how was the film?"]
    replies = [ask(*command, "--seed", seed) for seed in "112"]
    assert replies[0] == replies[1] != replies[2]
    assert replies[0]["speaker"] == speaker


def test_evaluate_labels_controls_and_pairs_them(home, town, ask):
    train(town)
    report = ask("evaluate", "--corpus", "town", "--against", "pcm-ta@strangers")
    real, strangers = (report["systems"][name]["bpb"] for name in ("pcm-ta", "pcm-ta@strangers"))
    assert real["low"] < real["value"] < real["high"]
    assert report["difference"]["bpb"]["value"] == pytest.approx(real["value"] - strangers["value"])
    metrics = """bleu1 bleu2 bleu3 bleu4 nist cider dist1 dist2 grd_f1 toksim ppl bpb speaker_match
    style_match copy_rate length"""
    assert report["difference"].keys() == set(metrics.split())
    quick = ask("evaluate", "--corpus", "town", "--quick")["systems"]["pcm-ta"]
    assert quick.keys() == {"ppl", "bpb"} and quick["bpb"] == real


def test_inspect_lists_newcomers_for_people(town, capsys):
    assert main(["inspect", "--corpus", "TOWN", "--newcomers"]) == 0
    printed = capsys.readouterr().out
    assert "between strangers" in printed
    assert all(town.handle(speaker) in printed for speaker in town.newcomers)


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("inspect --corpus nowhere", "friendshot import"),
        ("reply --corpus town --system gpt hi", "Choose from: seq2seq"),
        ("reply --corpus town --speaker nobody hi", "--newcomers"),
        ("reply --corpus town --system paml hi", "core/train.py --corpus town --system paml"),
        ("evaluate --corpus town --against paml@foes", "real, strangers, community, earlier, none"),
        ("import missing.xml --name x", "does not exist"),
        ("import . --name x --format doc", "Choose from: table"),
        ("synthesize --name x --homophily 2", "from 0 to 1"),
        ("synthesize --name town", "--replace"),
        ("train --corpus town --steps 0", "steps must be above 0"),
        ("train --corpus town --set lr=fast", "takes a number"),
        ("train --corpus town --set speed=1", "Choose from"),
        ("train --corpus town --set heads=5", "multiple of twice the heads"),
        ("bundle --corpus town", "Add --private"),
        ("bundle --corpus town --private", "has not been trained"),
        ("bundle --corpus town --private --results", "friendshot reproduce --corpus town"),
        ("results --corpus town", "friendshot reproduce --corpus town"),
        ("results --compare pcm-ta gpt", "Choose from: "),
        ("reproduce --corpus town --systems paml,gpt", "Choose from: seq2seq"),
    ],
)
def test_a_mistake_gives_one_line_with_the_remedy(home, capsys, command, remedy):
    assert main(command.split()) == 1
    printed = capsys.readouterr()
    assert not printed.out
    assert remedy in printed.err and printed.err.count("\n") == 1


def test_a_wrong_flag_gives_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["train", "--steps", "many"])
    assert capsys.readouterr().err.count("\n") == 1


def commands(parent):
    """The parser of each command that runs, by its words."""
    (subcommands,) = (action for action in parent._actions if action.metavar == "COMMAND")
    for command in subcommands.choices.values():
        if command.get_default("run"):
            yield command.prog.removeprefix("friendshot "), command
        else:
            yield from commands(command)


def test_every_command_has_its_function_and_its_help():
    for _, command in commands(parser()):
        assert callable(pkgutil.resolve_name(f"core.cli.{command.get_default('run')}"))
        assert "--json" in command.format_help()


def test_every_command_that_names_a_system_takes_a_plug_in():
    taking = {name for name, command in commands(parser()) if "--plugin" in command.format_usage()}
    names = "app reply chat train evaluate reproduce bundle runs results case"
    assert taking == {*names.split(), "study create"}


def test_a_plug_ins_system_goes_into_a_case_a_study_and_the_bundle(home, project, ask, monkeypatch):
    (project / "mine.py").write_text("import friendshot\nfriendshot.register('mine', 'My own')")
    monkeypatch.setattr(workspace, "BUNDLED", project / "checkpoints")

    def in_a_new_process(*command):
        try:
            return ask(*command, "--corpus=town", "--plugin=mine.py")
        finally:
            unload()

    in_a_new_process("train", "--system=mine", *set_flags("pcm-ta"))
    in_a_new_process("evaluate", "--system=mine")
    in_a_new_process("case", "--systems=mine", "--number=0", "--out=case.html")
    assert "My own" in (project / "case.html").read_text("utf-8")
    size = "--speakers=1", "--samples=2", "--raters=1"
    in_a_new_process("study", "create", "pilot", "--systems=mine,real", *size)
    assert Study("pilot").systems["mine"]["name"] == "My own"
    in_a_new_process("bundle", "--system=mine", "--private")
    assert (project / "checkpoints" / "town" / "mine" / "card.json").exists()


def test_names_are_parted_by_spaces_commas_or_a_repeated_flag():
    typed = ["results", "--systems", "A,b", "c,", "--systems=d"]
    assert parser().parse_args(typed).systems == ["a", "b", "c", "d"]


def test_help_imports_no_library_that_takes_time():
    code = "import sys, core.cli; core.cli.parser(); print({'numpy', 'torch'} & {*sys.modules})"
    assert start("-c", code, cwd=ROOT).communicate(timeout=100)[0].strip() == "set()"


def test_the_api_imports_no_streamlit_and_reports_no_torch(town):
    code = """if True:
        import sys, core.cli
        core.cli.main(["inspect", "--corpus", "town"])
        assert core.cli.main(["results", "--corpus", "synthetic"]) == 0
        assert "torch" not in sys.modules
        from friendshot import load_system
        assert "streamlit" not in sys.modules"""
    process = start("-c", code, cwd=ROOT)
    _, errors = process.communicate(timeout=100)
    assert process.returncode == 0, errors


def test_a_system_that_is_trained_only_as_a_head_says_so(home, refusal):
    (folder := home / "runs" / "town" / "pcm-ta-head" / "1").mkdir(parents=True)
    for name in ("run.json", "card.json"):
        (folder / name).touch()
    assert "only with the pretrained one, as pcm-ta-head" in refusal("evaluate", "--corpus=town")
