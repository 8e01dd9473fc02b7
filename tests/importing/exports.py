"""A small invented community, written out as users' files would have it."""

import csv
import io
import json
import random
import zipfile
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

from core.importing.pipeline import Target, prepare_files
from core.importing.readers import exports
from core.importing.reading import Options

INPUTS = Path(__file__).with_name("inputs")

HEADER = ["id", "speaker", "text", "reply_to", "time"]
SPEAKERS = ["007", "7", "NA", "null", *(f"user{n}" for n in range(8))]
ENGLISH = [
    "NA",
    "null",
    'she said "no", twice',
    "café; crème",
    "=1+1",
    "well, maybe",
    "a|b",
    "see you",
]
CHINESE = [
    "今天天气很好",
    "我们去吃火锅吧",
    "哈哈太好了",
    "你在做什么呢",
    "周末一起看电影",
    "工作好累啊",
]


def messages(texts=ENGLISH, count=400):
    rng, rows = random.Random(0), []
    for n in range(count):
        text = f"{rng.choice(texts)} {rng.choice(texts)}" if n % 9 else texts[n % len(texts)]
        time = f"2024-03-{1 + n // 20:02} 10:{n % 20:02}:00"
        rows.append([str(n + 1), rng.choice(SPEAKERS), text, str(n) if n % 20 else "", time])
    return rows


def group_chat(names, count=60):
    """A WhatsApp chat in which these people take turns. A message has its author's number."""
    start, lines = datetime(2026, 3, 14, 9), []
    for n in range(count):
        stamp, author = f"{start + timedelta(minutes=n):%d/%m/%Y, %H:%M}", n % len(names)
        lines.append(f"{stamp} - {names[author]}: line {n} by author{author}\n")
    return "".join(lines)


def delimited(rows, separator=",", end="\n"):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator=end).writerows(rows)
    return file.getvalue()


def prepared(files, keep_names=True, **options):
    """A path, or files by name, made ready to store. A list is a table's rows, and a dict JSON."""

    def saved(content):
        if isinstance(content, list | dict):
            content = delimited(content) if isinstance(content, list) else json.dumps(content)
        return content.encode() if isinstance(content, str) else content

    if isinstance(files, dict):
        files = exports.in_memory([(name, saved(content)) for name, content in files.items()])
    export = exports.on_disk(files) if isinstance(files, Path) else files
    target = Target("unstored", keep_names=keep_names)
    ready, account = prepare_files(export, target, Options(**options))
    return SimpleNamespace(turns=ready.turns, identities=ready.identities, account=account)


def turns(found):
    """Each as (speaker, text, the text that it answers)."""
    rows = found.turns.to_pylist()
    texts = {row["id"]: row["text"] for row in rows}
    return [(row["speaker"], row["text"], texts.get(row["reply_to"])) for row in rows]


def archive(files):
    """The bytes of a ZIP file with these names and contents."""
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as zipped:
        for name, content in files.items():
            zipped.writestr(name, content)
    return saved.getvalue()
