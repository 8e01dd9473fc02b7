"""From a WhatsApp file to a first reply, by the commands: python benchmarks/first_reply.py

Four people take turns in the file, with the messages of `chitchat`. The model must be downloaded.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[0] = str(ROOT)

import numpy as np

from core.importing.sources import load_corpus

NAMES = ("Ada Quill", "Bruno Vale", "Cleo Marsh", "Dev Rao")


def write(path: Path, count: int) -> None:
    corpus = load_corpus("chitchat")
    texts, start = corpus.texts(np.resize(corpus.training_messages(), count)), datetime(2024, 1, 1)
    with path.open("w", encoding="utf-8") as file:
        for number, text in enumerate(texts):
            stamp = f"{start + timedelta(minutes=number):%d/%m/%Y, %H:%M}"
            file.write(f"{stamp} - {NAMES[number % len(NAMES)]}: {text}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=50_000)
    count = parser.parse_args().messages
    with tempfile.TemporaryDirectory() as home:
        write(path := Path(home, "WhatsApp Chat with Club.txt"), count)

        def seconds(*arguments: str) -> float:
            began, command = time.perf_counter(), [sys.executable, "-m", "core.cli", *arguments]
            environment = os.environ | {"FRIENDSHOT_HOME": home}
            typed = b"What did you do at the weekend?\n"
            subprocess.check_output(command, cwd=ROOT, env=environment, input=typed)
            return round(time.perf_counter() - began, 1)

        figures = {
            "messages": count,
            "import": seconds("import", str(path), "--name=club"),
            "first_reply": seconds("chat", "--corpus=club", f"--speaker={NAMES[0]}", "--seed=0"),
        }
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    figures["peak_gb"] = round(peak * (1 if sys.platform == "darwin" else 1024) / 1e9, 2)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
