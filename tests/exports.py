"""A small invented community, written out as users' files would have it."""

import csv
import io
import random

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


def delimited(rows, separator=",", end="\n"):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator=end).writerows(rows)
    return file.getvalue()
