"""Times the pretrained backbone beside transformers and llama.cpp: python benchmarks/pretrained.py

`read` and `write` are tokens a second, and `one_reply`, `table_1` and `turn` are seconds. All
contenders run in turn in each round, with the same threads, and the median counts. llama.cpp is
left out unless its benchmarks are on the PATH. The heads are untrained, which makes them no
quicker. `turn` is on the model of `voice`, unless `--model` names one for all.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

sys.path[0] = str(Path(__file__).resolve().parent.parent)

import numpy as np
import torch

from benchmarks import turn
from core import download
from core.data.corpus import Corpus, Pair
from core.data.episodes import Sampler
from core.errors import UserError
from core.importing.sources import load_corpus
from core.kernels.device import pick_dtype, tune_process
from core.learning import maml, optimizer
from core.learning.cluster import Cluster
from core.learning.step import Step
from core.lm.model import from_files, open_model
from core.settings import Sampling, Settings, resolve
from core.systems import loading
from core.systems.model_system import ModelSystem
from core.systems.persona import stream_together
from core.systems.recipe import TABLE_1
from core.systems.recipes import listed, recipe
from core.workspace.runs import Card

CPU = torch.device("cpu")
READ, WRITTEN = 512, 24  # tokens
MESSAGE = Pair("What did you do at the weekend, and would you do it again?", "")
Measure = Callable[[], float]


def head(corpus: Corpus, name: str, settings: Settings) -> ModelSystem:
    """An untrained head, whose replies never end early."""
    entry = recipe(name)
    model = loading.build(entry, entry.config(settings), corpus)
    model.backbone.banned = [*model.backbone.banned, model.backbone.tokenizer.end]
    return ModelSystem(Card(name, corpus.name, "", dict(settings)), corpus, None, model)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def pace(steps: Iterable[object]) -> float:
    """Tokens a second after the first, which waits for the message to be read."""
    times = [time.perf_counter() for _ in steps]
    assert len(times) == WRITTEN
    return (len(times) - 1) / (times[-1] - times[0])


def ours(corpus: Corpus, settings: Settings) -> dict[str, Measure]:
    names = [name for name in listed(TABLE_1, backbone="pretrained") if recipe(name).shares_passes]
    newcomer, short = corpus.newcomer(corpus.newcomers[0]), {**settings, "max_tokens": WRITTEN}
    personas = [head(corpus, name, short).persona(newcomer) for name in names]
    lm, text = open_model(settings["lm"], pick_dtype("auto", CPU), CPU), np.arange(READ) % 256
    return {
        "read ours": lambda: READ / seconds(lambda: lm.read([text], [1])),
        "write ours": lambda: pace(personas[-1].stream(MESSAGE.query)),
        "one_reply": lambda: seconds(lambda: personas[-1].reply(MESSAGE.query)),
        "table_1": lambda: seconds(lambda: list(stream_together(personas, MESSAGE))),
        "episodes_per_second": training(head(corpus, names[-1], settings)),
    }


def training(system: ModelSystem) -> Measure:
    """One step again and again, so that its pairs' states are at hand after the first time."""
    model, config, dtype = system.model, system.config, pick_dtype("auto", CPU)
    parts = Sampler(system.tokens, 0), optimizer.for_episodes(model, config, dtype, muon=True)
    step = Step(model, config, *parts, Cluster(CPU), dtype)
    return lambda: config.speakers / seconds(lambda: maml.train_step(model, config, step))


def with_transformers(model: Any) -> dict[str, Measure]:
    ids = torch.arange(READ)[None] % 256
    exactly = {
        "min_new_tokens": WRITTEN,
        "max_new_tokens": WRITTEN,
        "do_sample": True,
        "top_k": Sampling.top_k,
    }

    @torch.no_grad()
    def read() -> float:
        return READ / seconds(lambda: model(ids, logits_to_keep=1))

    def write() -> float:
        times: list[float] = []

        def clock(_tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            times.append(time.perf_counter())
            return scores

        model.generate(ids[:, 1:20], logits_processor=[clock], pad_token_id=0, **exactly)
        return (len(times) - 1) / (times[-1] - times[0])

    return {"read transformers": read, "write transformers": write}


def with_llama_cpp(path: Path) -> dict[str, Measure]:
    def run(read: int, written: int) -> float:
        flags = {"-m": path, "-t": torch.get_num_threads(), "-p": read, "-n": written, "-r": 1}
        command = ["llama-bench", "-o", "json", *(str(x) for flag in flags.items() for x in flag)]
        (report,) = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        return float(report["avg_ts"])

    return {"read llama_cpp": lambda: run(READ, 0), "write llama_cpp": lambda: run(0, WRITTEN)}


def write_gguf(model: Any, path: Path) -> None:
    """In Q8_0. It is only fit to be timed, with no tokenizer, and heads in the wrong order."""
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        kind = gguf.GGMLQuantizationType["Q8_0" if weight.ndim == 2 else "F32"]
        values = gguf.quantize(weight.detach().float().numpy(), kind)
        writer.add_tensor(str(names.get_name(name, [".weight"])), values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def measure(corpus: Corpus, model: str | None, rounds: int, only_turn: bool) -> dict[str, Any]:
    dtype = pick_dtype("auto", CPU)  # the quicker of bf16 and fp32 here, for them as for us
    with tempfile.TemporaryDirectory() as folder:

        def peers(name: str, file: str) -> tuple[Any, Path | None]:
            """The model in `transformers`, and its file for llama.cpp if that can run it."""
            module, path = from_files(name, dtype), Path(folder) / file
            if not (turn.has_llama_cpp() and module.config.model_type == "llama"):
                return module, None
            write_gguf(module, path)
            return module, path

        module, path = peers(model or download.VOICE_MODEL, "voice.gguf")
        contenders = {"turn ours": turn.ours(corpus, model or download.VOICE_MODEL)}
        contenders["turn transformers"] = turn.with_transformers(module)
        contenders |= {"turn llama_cpp": turn.with_llama_cpp(path)} if path else {}
        if not only_turn:
            settings = resolve({"lm": model or download.DEFAULT_MODEL})
            module, path = peers(settings["lm"], "heads.gguf")
            contenders |= ours(corpus, settings) | with_transformers(module)
            contenders |= with_llama_cpp(path) if path else {}
        _warm_up, *rows = ([each() for each in contenders.values()] for _ in range(rounds + 1))
    groups = ["turn"] if only_turn else ["read", "write", "turn"]
    medians: dict[str, Any] = {group: {"llama_cpp": None} for group in groups}
    for name, figures in zip(contenders, zip(*rows, strict=True), strict=True):
        group, _, contender = name.rpartition(" ")
        (medians[group] if group else medians)[contender] = round(median(figures), 2)
    return medians | {"threads": torch.get_num_threads(), "precision": str(dtype)}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--corpus", default="chitchat")
    parser.add_argument("--model")
    parser.add_argument("--only-turn", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args(arguments)
    tune_process()
    try:
        medians = measure(load_corpus(args.corpus), args.model, max(1, args.rounds), args.only_turn)
    except UserError as error:
        sys.exit(str(error))
    print(json.dumps(medians, indent=None if args.json else 2))


if __name__ == "__main__":
    main()
