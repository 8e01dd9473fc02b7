"""Whatever a user does in whatever order, nothing is lost, and no score is another run's."""

import io
import json
import shutil
from contextlib import redirect_stderr, redirect_stdout
from functools import cache

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from core.cli import main
from core.evaluation import results, scores
from core.importing.sources import load_corpus, stored_corpora
from core.learning import checkpoint
from core.systems.condition import Condition
from core.systems.loading import load_system, locate
from core.workspace import runs
from tests.support import interrupted, train_flags

SYSTEM = "pooled"  # it has no start, so a run is quick
VERSIONS = st.sampled_from(["film", "match"])


def command(*words):
    """Its exit code, and its JSON if it has any."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()):
        code = main([*map(str, words), "--json"])
    return code, json.loads(out.getvalue() or "{}")


def training(steps, seed):
    return "train", *train_flags(SYSTEM, pooled_steps=steps, seed=seed, validations=1)


def machine(home, folder, seen):
    @cache
    def export(topic):
        rows = (f"p{n % 12},p{(n + 1) % 12},the {topic} {n}?,fine {n % 7}" for n in range(120))
        text = "\n".join(["speaker,query_speaker,query,response", *rows])
        (folder / f"{topic}.csv").write_text(text)
        return folder / f"{topic}.csv"

    @cache
    def true_score(fingerprint, digest, label):
        corpus = load_corpus("town")
        return scores.likelihood(load_system(corpus, label), corpus.newcomers).value("bpb")

    class Workspace(RuleBasedStateMachine):
        @initialize(topic=VERSIONS)
        def begin(self, topic):
            shutil.rmtree(home, ignore_errors=True)
            self.forget()
            self.import_or_replace(topic)
            self.train(4, 0)
            self.evaluate(0)
            self.interrupt(12, False, 5)

        def forget(self):
            self.finished, self.states, self.scored, self.members = {}, set(), set(), set()

        def exists(self):
            return "town" in stored_corpora()

        def record(self, code, report):
            if code == 0:
                self.finished[
                    runs.named_run("town", SYSTEM, Condition.parse(report["run"]).run)
                ] = report["digest"]
            unfinished = (run for run in runs.own_runs("town", SYSTEM) if not run.finished)
            self.states = (self.states - self.finished.keys()) | {
                run for run in unfinished if run.state_file.exists()
            }

        @rule(topic=VERSIONS)
        def import_or_replace(self, topic):
            seen.add("replace" if self.exists() else "import")
            assert command("import", export(topic), "--name=town", "--shots=2", "--replace")[0] == 0

        @precondition(exists)
        @rule(steps=st.sampled_from([4, 8]), seed=st.integers(0, 1))
        def train(self, steps, seed):
            code, report = command(*training(steps, seed))
            assert code == 0
            self.record(code, report)

        @precondition(exists)
        @rule(steps=st.sampled_from([8, 12]), resume=st.booleans(), at=st.sampled_from([0, 5]))
        def interrupt(self, steps, resume, at):
            with interrupted(at):
                code, report = command(*training(steps, 0), *(["--resume"] if resume else []))
            seen.add("interrupt" if code == 130 else "")
            self.record(code, report)

        @precondition(exists)
        @rule()
        def resume(self):
            had = set(self.states)
            self.record(
                *command(
                    "train",
                    "--corpus=town",
                    f"--system={SYSTEM}",
                    "--preset=tiny",
                    "--set=width=16",
                    "--set=pooled_steps=12",
                    "--resume",
                )
            )
            seen.add("resume" if had - self.states else "")

        @precondition(lambda self: self.finished)
        @rule(which=st.integers(0, 3))
        def evaluate(self, which):
            run = list(self.finished)[which % len(self.finished)]
            code, _ = command("evaluate", "--corpus=town", f"--system={SYSTEM}:{run.number}")
            assert (code == 0) == (run.card().fingerprint == load_corpus("town").fingerprint)
            if code == 0:
                seen.add("evaluate")
                self.scored.add(run)

        @precondition(exists)
        @rule(name=st.sampled_from(["Al", "Bo"]))
        def member(self, name):
            change = "--remove" if name in self.members else "--reply=hello"
            assert command("member", name, "--corpus=town", change)[0] == 0
            self.members ^= {name}
            seen.add("member")

        @precondition(exists)
        @rule()
        def delete(self):
            assert command("delete", "town", "--yes")[0] == 0
            assert not [path for path in home.rglob("*town*") if path.suffix != ".lock"]
            self.forget()
            seen.add("delete")

        @invariant()
        def all_that_was_not_deleted_opens(self):
            for run, digest in self.finished.items():
                card = checkpoint.read(run).card
                assert card.finished and card.digest == digest
            assert all(map(checkpoint.read_state, self.states))
            if self.exists():
                assert {member["name"] for member in load_corpus("town").members} == self.members

        @invariant()
        def each_score_is_that_of_the_run_that_it_names(self):
            if not self.exists():
                return
            corpus, found = load_corpus("town"), results.load("town")
            for label, result in found.replies.items():
                digest = locate(corpus, label).card().digest
                assert found.origin(label).digest == digest
                assert (
                    abs(result.value("bpb") - true_score(corpus.fingerprint, digest, label)) < 1e-3
                )
            for run in self.scored:
                shown = found.find(f"{SYSTEM}:{run.number}") in found.replies
                assert shown == (run.card().fingerprint == corpus.fingerprint)

    return Workspace


def test_any_order_of_commands_loses_and_misreports_nothing(home, tmp_path):
    seen = set()
    budget = settings(max_examples=8, stateful_step_count=14)
    run_state_machine_as_test(machine(home, tmp_path, seen), settings=budget)
    assert seen >= {"import", "replace", "interrupt", "resume", "evaluate", "member", "delete"}
