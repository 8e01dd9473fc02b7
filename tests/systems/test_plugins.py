"""A file outside the repository registers parts, and systems that are made of them."""

import json
import os
import shutil
import sys

import pytest
import torch

import friendshot
from core import settings
from core.cli import job
from core.evaluation import results, trace, workers
from core.systems import recipes, users_code
from core.workspace import jobs
from core.workspace.runs import Run
from tests.app.pages import opened, words
from tests.support import ROOT, set_flags, start, train, weights
from tests.systems.test_heads import first, sampled_losses

pytestmark = pytest.mark.xdist_group("plugins")
ATTENTION, META_SGD = (ROOT / "examples" / f"{n}.py" for n in ("friend_attention", "meta_sgd"))
ORDINARY = """
import torch
import friendshot
from friendshot import Conditioning, Processor, Setting

class Gate(friendshot.ConditioningModule):
    def __init__(self, config, rng):
        super().__init__(config, rng)
        self.map = torch.nn.Sequential(
            torch.nn.LayerNorm(config.width), torch.nn.Linear(config.width, config.width)
        )

    def encoder_input(self, x, source, speaker):
        return x * source.per_row(self.map(speaker).sigmoid())

def own_words(system, persona, strength):
    bonus = torch.zeros(system.model.backbone.tokenizer.size)
    for example in persona.encode(persona.newcomer.support):
        bonus[example.target] = strength * system.config.bonus
    return lambda logits, positions: logits + bonus

friendshot.register(
    "gated",
    conditioning=Conditioning("gate", Gate),
    processors=[Processor("own_words", own_words, [Setting("bonus", 1.0, "nats")], grid=(0, 1))],
)
"""


def unload():
    """As in a new process that was given no plug-in."""
    os.environ.pop(users_code.PLUGINS, None)
    for system in recipes.RECIPES.keys() - recipes._BUILT_IN:
        settings.forget(recipes.RECIPES.pop(system).declared)
    for name in [name for name in sys.modules if name.startswith("friendshot_plugin_")]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def forgetting(home, project):
    yield
    unload()


@pytest.fixture(autouse=True)
def in_fp32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)


@pytest.mark.parametrize("suffix", ["", "-head"])
def test_attention_learns_its_ordinary_layers_and_weighs_friends_unequally(town, tiny_lm, suffix):
    users_code.load_plugins([ATTENTION])
    name, corpus = "pcm-ta-attention" + suffix, friendshot.load_corpus("town")
    run, card = train(corpus, name, lm=tiny_lm, attention_sharpness=2.0)
    learnt = weights(run)
    assert card.config["attention_sharpness"] == 2 and learnt["aggregator.query.bias"].any()
    assert not torch.equal(learnt["aggregator.query.bias"], learnt["aggregator.key.bias"])
    system = friendshot.load_system(corpus, name)
    table, friends = system.model.aggregator, corpus.newcomer(corpus.newcomers[0]).friends
    own, around = torch.ones(1, 16), table.gather([system.neighbourhood(friends)])
    assert not torch.equal(table(own, around), friendshot.Aggregator.forward(table, own, around))
    assert first(system, friends="none").reply("hi")


@pytest.mark.parametrize("suffix", ["", "-head"])
def test_meta_sgd_learns_rates_that_a_newcomer_adapts_with_and_logs_them(town, tiny_lm, suffix):
    users_code.load_plugins([META_SGD])
    name, corpus = "pcm-ta-meta-sgd" + suffix, friendshot.load_corpus("town")
    run, _ = train(corpus, name, lm=tiny_lm, rates_lr=0.2)
    spreads = [line["spread_of_log_rates"] for line in run.log() if line["step"]]
    assert spreads[0] == 0 < spreads[-1]
    system, pairs = friendshot.load_system(corpus, name), corpus.held_out(corpus.newcomers[0])
    with_rates = first(system).loss(pairs)
    system.model.inner_step = None
    assert first(system).loss(pairs) != with_rates


def test_each_plug_in_has_a_colour_of_its_own_and_keeps_it_when_registered_again():
    colours = []
    for system in ("one", "two", "one"):
        friendshot.register(system)
        colours.append(recipes.recipe(system).colour)
    assert colours[0] == colours[2] != colours[1]


def test_the_examples_fit_on_a_page():
    assert all(len(file.read_text("utf-8").splitlines()) < 80 for file in (ATTENTION, META_SGD))


@pytest.mark.parametrize("suffix", ["", "-head"])
def test_a_conditioning_of_ordinary_modules_trains_and_a_processor_is_tuned_and_sampled_with(
    project, tiny_lm, monkeypatch, suffix
):
    (project / "mine.py").write_text(ORDINARY)
    users_code.load_plugins(["mine.py"])
    name, corpus = "gated" + suffix, friendshot.load_corpus("town")
    monkeypatch.setattr("core.systems.validation._tune_speaker_bias", lambda system: system)
    monkeypatch.setattr("core.systems.validation._tune_steps", lambda system: system)
    run, card = train(corpus, name, lm=tiny_lm, tune=True, head_vocabulary=100)
    assert (
        card.processors == {"own_words": 1}
        and weights(run)["network.conditioning.map.0.bias"].any()
    )
    persona, pair = (
        first(friendshot.load_system(corpus, name)),
        corpus.held_out(corpus.newcomers[0])[0],
    )
    scored = persona.score([pair])[0].losses
    assert sampled_losses(persona, pair, monkeypatch) == pytest.approx(scored, abs=0.02)


def test_scores_outlive_the_plug_in_but_not_an_edit_of_it(project, ask, refusal, caplog):
    file, name = shutil.copy(META_SGD, project / "mine.py"), "pcm-ta-meta-sgd"
    command = ["reproduce", "--corpus=town", "--plugin=mine.py", f"--systems={name}"]
    command += [*set_flags("pcm-ta"), "--set=rates_lr=0.1"]
    before = ask(*command)["systems"][name]
    assert trace.recorded(friendshot.load_system(friendshot.load_corpus("town"), name))
    unload()
    assert ask("results", "--corpus=town")["systems"][name] == before
    assert name in refusal("reply", "hi", "--corpus=town", f"--system={name}")

    file.write_text(file.read_text("utf-8").replace("log.exp() for", "2 * log.exp() for"), "utf-8")
    assert "code changed" in refusal("reply", "hi", *command[1:3], f"--system={name}")
    assert name not in results.load("town").replies
    with caplog.at_level("INFO", "friendshot"):
        assert ask(*command)["systems"][name] != before
    assert "code has changed" in caplog.text and Run("town", name, 2).finished
    assert ask("reply", "hi", *command[1:3], f"--system={name}")["reply"]


def loss_of(number, personas):
    return personas[0].loss(personas[0].newcomer.support)


def test_it_reaches_torchruns_processes_and_evaluating_ones(town, monkeypatch):
    name = "pcm-ta-meta-sgd"
    flags = ["--corpus=town", "--device=cpu", f"--plugin={META_SGD}", f"--system={name}"]
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    script = [ROOT / "core" / "train.py", *flags, *set_flags("pcm-ta"), "--json"]
    printed, errors = start(*torchrun, "--", *script).communicate()
    assert printed and json.loads(printed)["finished"], errors

    users_code.load_plugins([META_SGD])
    system, newcomers = friendshot.load_system(town, name), [town.newcomer(town.newcomers[0])]
    monkeypatch.setattr(workers, "_WORTH_IT", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    (loss,) = workers.each_newcomer([system], [newcomers], loss_of)
    assert loss == pytest.approx(loss_of(0, [system.persona(newcomers[0])]), abs=1e-5)


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        (None, "is no Python file"),
        ("1 / 0", "mine.py, line 2"),
        ("friendshot.register('paml')", "keeps the id paml"),
        ("friendshot.register('x', like='voice')", "like a system that is trained"),
        ("friendshot.register('x', prior=None)", "both a prior and a conditioning"),
        (
            "friendshot.register('x', objective=friendshot.Objective("
            "'o', 'learning.maml:train_step', [friendshot.Setting('lr', 1.0, '')]))",
            "another setting called lr",
        ),
    ],
)
def test_a_plug_in_that_cannot_be_used_says_why(project, refusal, code, problem):
    if code:
        (project / "mine.py").write_text(f"import friendshot\n{code}\n")
    assert problem in refusal("results", "--corpus=town", "--plugin=mine.py")


def test_a_stored_job_names_no_plug_in(project, monkeypatch, capsys):
    (project / "mine.py").write_text("open('ran', 'w').close()")
    monkeypatch.setattr(sys, "argv", ["job", "town"])
    assert job._reproduce(["no-such-system", "--plugin=mine.py"], "tiny") == 1
    assert "There is no system" in capsys.readouterr().err and not (project / "ran").exists()


def test_in_the_app_a_plug_in_imports_the_file_beside_it_and_not_the_apps(project, monkeypatch):
    (project / "models.py").write_text("NAME = 'Mine'")
    code = "import friendshot, models\nfriendshot.register('mine', models.NAME)"
    (project / "mine.py").write_text(code)
    sys.path.insert(0, str(ROOT / "app"))  # as `streamlit run` does
    os.environ[users_code.PLUGINS] = str(project / "mine.py")
    opened("results", corpus="town")
    assert recipes.recipe("mine").name == "Mine"


def test_the_app_follows_a_job_whose_plug_in_it_lacks(monkeypatch):
    monkeypatch.setattr("app.access.is_owner", lambda: True)
    monkeypatch.setattr(jobs, "status", lambda corpus: jobs.Job(["mine"], "tiny", "running", ""))
    assert "Training and scoring: mine" in words(opened("data", corpus="town"))
