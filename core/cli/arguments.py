"""Every command and its flags. Nothing slow is imported here, so `--help` answers at once."""

from argparse import Action, ArgumentParser, Namespace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from core import VERSION
from core.download import DEFAULT_MODEL, VOICE_MODEL
from core.settings import PRESETS, Sampling

DEFAULT_SYSTEM = "pcm-ta"
VOICE = "voice"  # needs no training, and so can reply on any corpus

# The flags that several commands have, as the keywords of `_Parser.option`.
_SHARED: dict[str, dict[str, Any]] = {
    "corpus": {"help": "chitchat, classics, plays, synthetic or yours", "default": "chitchat"},
    "system": {
        "help": "an id, or ID:RUN with a run's tag or number",
        "default": DEFAULT_SYSTEM,
        "type": str.lower,
    },
    "backbone": {
        "help": "small learns from the corpus alone; pretrained is a head on a frozen language "
        "model",
        "default": "small",
        "type": str.lower,
        "choices": ["small", "pretrained"],
    },
    "lm": {
        "help": f"voice's language model, on Hugging Face or here (default: {VOICE_MODEL})",
        "metavar": "NAME_OR_FOLDER",
    },
    "device": {
        "help": "auto is a GPU if there is one",
        "default": "auto",
        "choices": ["auto", "cpu", "cuda", "mps"],
    },
    "friends": {
        "help": "all but real are controls",
        "default": "real",
        "choices": ["real", "strangers", "community", "earlier", "none"],
    },
    "set": {
        "help": "change a setting, as in --set second_order=true; docs/training.md lists them",
        "action": "append",
        "default": [],
        "metavar": "NAME=VALUE",
    },
    "tables": {
        "help": "write the tables there, as Markdown, CSV and LaTeX",
        "type": Path,
        "metavar": "FOLDER",
    },
    "name": {"help": "what to call the corpus", "required": True},
    "shots": {"help": "size of a support set", "default": 10, "type": int},
    "keep-names": {"help": "do not give the speakers pseudonyms", "action": "store_true"},
    "url": {"help": "the app's address, for the links", "default": "http://127.0.0.1:8501"},
    "yes": {"help": "do not ask first", "action": "store_true"},
    "replace": {"help": "replace a corpus of that name", "action": "store_true"},
}


def items(typed: str) -> list[str]:
    """Split a comma-separated list into its stripped, non-empty items."""
    return [item.strip() for item in typed.split(",") if item.strip()]


class _Names(Action):
    """An argparse action that collects lower-cased names from spaces, commas or repeated flags."""

    def __call__(self, _: ArgumentParser, args: Namespace, typed: Any, flag: Any = None) -> None:
        setattr(args, self.dest, getattr(args, self.dest) + items(",".join(typed).lower()))


class _Parser(ArgumentParser):
    """A parser with a method for each kind of flag. A wrong flag gets one line, and no usage."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}. See `{self.prog} --help`.\n")

    def option(self, *flags: str, help: str = "", group: Any = None, **details: Any) -> None:
        """Add a flag as `add_argument` does, to `group` if given, with its default in its help.

        Adding `--system` or `--systems` also adds `--plugin`.
        """
        if (default := details.get("default")) not in (None, []):
            help = f"{help} (default: {default})" if help else f"default: {default}"
        (group or self).add_argument(*flags, help=help, **details)
        if flags[0] in ("--system", "--systems"):  # any system that is named may be a plug-in's
            about = "run this Python file of yours, which registers systems; repeat it for more"
            self.repeated("--plugin", "FILE", about)

    def switch(self, flag: str, help: str, **details: Any) -> None:
        self.option(flag, help=help, action="store_true", **details)

    def number(self, flag: str, help: str = "", **details: Any) -> None:
        self.option(flag, help=help, type=int, **details)

    def repeated(self, flag: str, metavar: str, help: str) -> None:
        """Add a flag that may be repeated, and whose values are collected in a list."""
        self.option(flag, help=help, metavar=metavar, action="append", default=[])

    def names(self, flag: str, metavar: str, help: str, **details: Any) -> None:
        """Add a flag that takes a list of systems, metrics or corpora."""
        details |= {"action": _Names, "nargs": "+", "default": []}
        self.option(flag, help=help, metavar=metavar, **details)

    @cached_property
    def _subcommands(self) -> Any:
        return self.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def subcommand(self, name: str, help: str) -> "_Parser":
        sentence = f"{help[0].upper()}{help[1:]}."
        return self._subcommands.add_parser(name, help=help, description=sentence)

    def command(self, run: str, help: str, *shared: str) -> "_Parser":
        """Add and return a runnable subcommand, with --json and the `shared` flags of `_SHARED`.

        `run` is the command's function in this package, as "module:function". The command has that
        function's name, less the underscore that a Python keyword needs.
        """
        command = self.subcommand(run.partition(":")[2].rstrip("_"), help)
        command.set_defaults(run=run, uses_corpus="corpus" in shared)
        for flag in shared:
            command.option(f"--{flag}", **_SHARED[flag])
        command.switch("--json", "print one JSON object")
        return command


def parser() -> ArgumentParser:
    top = _Parser(
        prog="friendshot",
        description="Make a conversation model talk like a newcomer, from ten of their replies "
        "and from their friends.",
    )
    top.add_argument("--version", action="version", version=f"friendshot {VERSION}")
    top.set_defaults(plugin=[])
    for add in (_app, _replies, _downloads, _training, _results, _corpora, _imports, _studies):
        add(top)
    return top


def _app(top: _Parser) -> None:
    app = top.command("app:app", "open the app in a browser", "lm")
    app.number("--port", "default: 8501, or the next free one")
    about = "listen there, as 0.0.0.0 for other machines; a passphrase is then asked"
    app.option("--host", help=about)
    app.switch("--setup", "get what `friendshot setup` gets, while the app is already open")
    about = "add a live system: chat, or your own as package.module:name; repeat it for more"
    app.repeated("--system", "SYSTEM", about)
    _live_flags(app)
    about = "show the analysis pages of --corpus to anyone, with no passphrase, and change nothing"
    app.switch("--read-only", about)
    app.names("--corpus", "C", "the corpora that --read-only shows")
    about = "go on with --read-only though raters of an unfinished study could see who wrote what"
    app.switch("--unblind", about)


def _replies(top: _Parser) -> None:
    shared = "corpus", "backbone", "device", "friends", "lm"
    reply = top.command("replies:reply", "answer one message as a speaker would", *shared)
    reply.option("text", metavar="TEXT", help="the message to answer")
    _any_system_flags(reply, f"{DEFAULT_SYSTEM} if it is trained, else {VOICE}")
    _reply_flags(reply)
    about = "an earlier turn, for voice, lm-* and the context models; repeat it, oldest first"
    reply.repeated("--context", "TURN", about)
    reply.number("--seed", default=0)
    either = reply.add_mutually_exclusive_group()
    reply.switch("--explain", "say where each token came from", group=either)
    about = "print the reply that was stored for a held-out message when the system was scored"
    reply.switch("--scored", about, group=either)

    about = "talk with a speaker, who answers each line of standard input"
    chat = top.command("replies:chat", about, *shared)
    _any_system_flags(chat, VOICE)
    _reply_flags(chat)
    about = "of the first reply; each later one takes the next number (default: a random one)"
    chat.number("--seed", about)
    chat.switch("--yes", "download a missing model without asking")


def _reply_flags(command: _Parser) -> None:
    """Add the flags that say who replies, and how their replies are sampled."""
    about = "a name, a handle or an id (default: the first newcomer, else the busiest speaker)"
    command.option("--speaker", help=about)
    command.number("--top-k", "sample from so many likeliest tokens", default=Sampling.top_k)
    about = "0 always takes the likeliest token"
    command.option("--temperature", type=float, default=Sampling.temperature, help=about)
    about = "above 1 exaggerates what sets the speaker apart; 0 knows nobody"
    command.option("--strength", type=float, default=Sampling.strength, help=about)
    about = "most tokens in a row that voice or a memory repeats from a message; 0 lifts it"
    command.number("--copy-limit", about, default=Sampling.copy_limit, metavar="N")


def _any_system_flags(command: _Parser, default: str) -> None:
    """Add a case-sensitive `--system` that may also name a callable or `chat`, and their flags."""
    about = f"an id (default: {default}), ID:RUN, chat, or your own as package.module:name"
    command.option("--system", help=about)
    _live_flags(command)


def _live_flags(command: _Parser) -> None:
    command.option("--name", help="what to call your own system, or chat")
    about = (
        "chat's OpenAI-compatible server, which is sent the corpus's text; a key goes in "
        "FRIENDSHOT_CHAT_KEY"
    )
    command.option("--endpoint", metavar="URL", help=about)
    command.option("--model", help="chat's model, as that server calls it")


def _downloads(top: _Parser) -> None:
    download = top.command("download:download", "get a pretrained language model", "yes")
    about = f"a name on Hugging Face, or {VOICE} for chat's model"
    download.option("model", nargs="?", default=DEFAULT_MODEL, metavar="MODEL", help=about)

    about = "get the classics and two language models, if the network allows"
    top.command("download:setup", about)


def _training(top: _Parser) -> None:
    shared = "corpus", "backbone", "device"
    about = "train a system, after any pretraining that it needs"
    train = top.command("training:train", about, *shared, "system", "set")
    train.option("--preset", choices=PRESETS, help="default: demo")
    train.number("--steps", "default: the preset's")
    train.number("--seed", "default: 0")
    train.option("--tag", help="name the run, so that SYSTEM:TAG means it")
    train.switch("--resume", "go on with an interrupted run")

    evaluate = top.command("training:evaluate", "score a system now", *shared, "friends", "lm")
    _any_system_flags(evaluate, DEFAULT_SYSTEM)
    about = 'score lines of {"id", "reply", "nll"} under --name; several files are several seeds'
    evaluate.option(
        "--replies", nargs="+", action="extend", default=[], type=Path, metavar="FILE", help=about
    )
    evaluate.switch("--replace", "replace the scores of that --name")
    evaluate.option("--against", metavar="S[:RUN][@FRIENDS]", help="add a paired test")
    evaluate.switch("--quick", "perplexity and bits per byte only")
    evaluate.switch("--validation", "use the validation newcomers")
    about = "in place of the run's own; such scores are not stored"
    evaluate.option("--alpha", type=float, help=f"the step size of adaptation, {about}")
    evaluate.number("--steps", f"the steps of adaptation, {about}")

    about = "train and evaluate what is missing, and write the tables"
    reproduce = top.command("training:reproduce", about, *shared, "set", "tables", "lm")
    reproduce.names("--systems", "S", "default: all, or for a sweep pcm-ta")
    reproduce.option("--preset", choices=PRESETS, help="default: the bundled settings, else demo")
    about = "train a run with each, and give their mean and standard deviation"
    reproduce.option("--seeds", nargs="+", default=[], metavar="N", help=about)
    about = "train a run with each value of a setting, and compare them on validation newcomers"
    reproduce.repeated("--sweep", "NAME=A,B,C", about)
    about = "measure only perplexity and bits per byte, without controls, which is far quicker"
    reproduce.switch("--likelihood-only", about)

    about = "copy a run to checkpoints/"
    bundle = top.command("training:bundle", about, "corpus", "backbone", "system")
    bundle.switch("--results", "copy the corpus's results instead")
    bundle.switch("--private", "allow a corpus that is not built in")


def _results(top: _Parser) -> None:
    runs = top.command("results:runs", "list the runs on a corpus", "corpus")
    runs.option("--system", type=str.lower, help="default: all")
    about = "make the bare id S mean that run"
    runs.option("--default", type=str.lower, metavar="S:RUN", help=about)

    about = "show stored scores: all the tables, a paired test, or one table of your choice"
    results = top.command("results:results", about, "corpus", "backbone", "tables")
    about = "a paired test of two"
    results.option("--compare", nargs=2, type=str.lower, metavar="S[:RUN][@CONTROL]", help=about)
    own = results.add_argument_group("one table of your choice, with each column's best in bold")
    results.names("--systems", "S", "its rows (default: all)", group=own)
    results.names("--metrics", "M", "its columns, as ppl bpb bleu4", group=own)
    own.add_argument("--against", metavar="S", help="star what differs from S beyond noise")
    own.add_argument("--out", type=Path, metavar="FILE", help="write it as .tex or .csv")

    about = "export a held-out reply, with the replies that systems were scored on, as a figure"
    case = top.command("results:case", about, "corpus", "backbone")
    case.names("--systems", "S", "two or more", required=True)
    about = "as in a link to Cases (default: where the first system leads the second most)"
    case.number("--number", about, metavar="N")
    case.option("--out", type=Path, required=True, metavar="FILE", help="a .tex or .html file")


def _corpora(top: _Parser) -> None:
    inspect = top.command("corpora:inspect", "describe a corpus", "corpus")
    inspect.switch("--speakers", "list everyone, the busiest first")
    inspect.switch("--newcomers", "list the test newcomers")

    member = top.command("corpora:member", "add someone who joined later", "corpus")
    member.option("name", metavar="NAME")
    member.repeated("--reply", "TEXT", "'message => their reply', or the reply alone; repeat it")
    member.option("--friends", nargs="+", default=[], metavar="SPEAKER", help="their friends")
    member.switch("--remove", "take them out again")

    about = "generate a corpus of communities"
    synthesize = top.command("corpora:synthesize", about, "name", "shots", "replace", "yes")
    synthesize.number("--speakers", default=1200)
    synthesize.number("--pairs", "default: 40 for each speaker")
    about = "the share of speakers with their community's dialect, from 0 to 1"
    synthesize.option("--dialect-share", "--homophily", type=float, default=0.9, help=about)
    synthesize.number("--seed", default=0)

    export = top.command("corpora:export", "write a corpus out as JSON lines", "corpus")
    export.option("--out", type=Path, required=True, metavar="FOLDER")

    about = "delete a corpus, and all that was made from it"
    top.command("corpora:delete", about, "yes").option("corpus", metavar="CORPUS")


def _imports(top: _Parser) -> None:
    shared = "shots", "replace", "yes", "keep-names"
    about = "make a corpus from a file, a folder or a ZIP archive"
    import_ = top.command("importing:import_", about, "name", *shared)
    import_.set_defaults(shots=None)  # Friendshot's own export has its number
    import_.option("source", metavar="SOURCE", type=Path)
    either = import_.add_mutually_exclusive_group()
    people: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    either.add_argument("--only", **people, help="keep only what these people wrote")
    either.add_argument("--without", **people, help="leave out all that these people wrote")
    formats = (
        "pairs, messages, whatsapp, messenger, slack, discord, telegram, reddit, convokit, weibo, "
        "tei or standardebooks"
    )
    import_.option("--format", help=f"{formats} (default: it is recognised)")
    import_.option("--follows", type=Path, metavar="FILE", help="two columns: follower, followed")
    import_.switch("--undirected", "each follow is a friendship")
    about = (
        "say which column is which, as in --column speaker=Author, or that none is, as in "
        "--column time=none"
    )
    import_.repeated("--column", "ROLE=NAME", about)
    import_.option("--dates", choices=["day-first", "month-first"], help="how to read 01/02/2024")
    import_.option("--encoding", help="default: it is recognised")
    about = "two columns: speaker; train, validation or test"
    import_.option("--split", type=Path, metavar="FILE", help=about)
    import_.number("--newcomers", "speakers to hold out (default: up to 200)", metavar="N")
    import_.number("--validation", "how many of them to validate on (default: N/4)", metavar="M")
    import_.number("--split-seed", "picks who they are (default: 0)", metavar="N")

    about = "make a corpus from a service's mutual follows and replies"
    collect = top.command("importing:collect", about, *shared)
    collect.option("network", choices=["bluesky"])
    collect.option("handles", nargs="+", metavar="HANDLE", help="the accounts to start from")
    collect.option("--name", default="bluesky", help="what to call the corpus")
    collect.number("--speakers", default=300)
    collect.number("--posts", "of each speaker", default=500)
    collect.option("--service", metavar="URL", help="default: Bluesky's public API")


def _studies(top: _Parser) -> None:
    study = top.subcommand("study", "run a human evaluation")

    def of_study(run: str, help: str, *shared: str) -> _Parser:
        command = study.command(f"studies:{run}", help, *shared)
        command.option("name", metavar="NAME")
        return command

    about = "freeze the replies, and make a link for each rater"
    create = of_study("create", about, "corpus", "backbone", "url")
    about = "quick takes ten minutes"
    create.option("--protocol", choices=["quick", "paper"], default="quick", help=about)
    create.option("--mode", choices=["scales", "pairwise"], help="default: scales")
    create.names("--systems", "S", "`real` is the real reply")
    for flag, about in {
        "speakers": "newcomers whose replies are rated",
        "samples": "queries in all, shared out among those",
        "raters": "people who get a link",
        "ratings-per-item": "raters who see each item",
        "seed": "for the choice of items, their order and any sampling",
    }.items():
        create.number(f"--{flag}", f"{about} (default: the protocol's)", metavar="N")

    study.command("studies:list_", "list the studies")
    of_study("links", "show the raters' links", "url")
    of_study("report", "show the results so far")

    export = of_study("export", "write out the ratings, or the report as LaTeX")
    export.option("--format", choices=["csv", "jsonl", "latex"], help="default: by --out, else csv")
    export.option("--out", type=Path, metavar="FILE", help="default: print it")

    revoke = of_study("revoke", "make a rater's link stop working", "url")
    revoke.number("rater", metavar="RATER")
    revoke.switch("--renew", "give them a new link")

    exclude = of_study("exclude", "leave a rater out of the results")
    exclude.number("rater", metavar="RATER")
    exclude.option("--reason", help="the report states it")
    exclude.switch("--undo", "count them again")

    of_study("delete", "delete a study and its ratings", "yes")
