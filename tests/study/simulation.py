"""Simulated raters for the studies that tests invent."""

import numpy as np

from core.study.rater import Rater

QUALITY = {"good": 4.0, "fair": 3.0, "also": 3.0, "poor": 2.0, "check": 4.5}


def raters(study):
    return [Rater.find(token) for token in study.tokens().values()]


def simulate(study, careless=()):
    """Raters with a planted ranking, a leniency of their own, and noise."""
    rng = np.random.default_rng(0)
    for rater in raters(study):
        lenient = rng.normal(0, 0.4)
        for position in range(rater.progress()[1]):
            task = rater.task(position)
            felt = [
                QUALITY.get(text.split()[0], 1) * ("is in order" in text)
                + lenient
                + rng.normal(0, 0.6)
                for text in task["replies"]
            ]
            score = 3 if rater.number in careless else int(np.clip(round(felt[0]), 1, 5))
            choice = "tie" if abs(felt[0] - felt[-1]) < 0.3 else "ab"[int(felt[0] < felt[-1])]
            answer = dict.fromkeys(["appropriateness", "consistency", "diversity"], score)
            rater.save(position, answer | {"preference": choice}, 4.0)
