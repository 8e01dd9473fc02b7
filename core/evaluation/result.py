"""What an evaluation found, reply by reply, so that it can be sliced without computing it again."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from core.data.split import Ints
from core.errors import UserError
from core.evaluation import intervals
from core.evaluation.intervals import Difference, Estimate, Floats, Scorer
from core.evaluation.metrics import METRICS, STYLE_CEILING
from core.evaluation.plan import FRIEND_COUNTS
from core.systems.same_text import shared_replies


@dataclass(frozen=True, eq=False)
class Result:
    """One system's statistics, with a row for each reply, in the order of `Corpus.held_out`."""

    speakers: NDArray[np.str_]
    friends: Ints  # how many real friends each reply's speaker has
    statistics: Mapping[str, Floats]  # each is [reply, run, statistic]
    written: Sequence[Sequence[str]]  # what the system replied under each seed, if it was asked
    seeds: tuple[int, ...] = ()  # the training seeds, if `over_seeds` merged several models
    cut_at: int = 0  # the most tokens of a real reply that were scored, if that is known

    @classmethod
    def over_seeds(cls, by_seed: Mapping[int, "Result"]) -> "Result":
        """Merge the results of models that differ only in their training seed.

        Its scores are means over the seeds, and its replies are the lowest seed's. A single result
        comes back unchanged.
        """
        seeds = tuple(sorted(by_seed))
        each = [by_seed[seed].statistics for seed in seeds]
        shared = [name for name in each[0] if all(name in of_seed for of_seed in each)]
        statistics = {
            name: np.concatenate([of_seed[name] for of_seed in each], axis=1) for name in shared
        }
        return replace(
            by_seed[seeds[0]], statistics=statistics, seeds=seeds if len(seeds) > 1 else ()
        )

    @property
    def metrics(self) -> list[str]:
        names = [name for name, metric in METRICS.items() if metric.statistics in self.statistics]
        return [name for name in names if name != "ppl" or self.has_tokens]

    @property
    def has_tokens(self) -> bool:
        """Whether the likelihoods count tokens, as perplexity needs. An outside system's don't."""
        return bool(self.statistics["likelihood"][:, 0, 1].any())

    @property
    def whole(self) -> bool:
        """Whether replies were sampled and measured too, and not only likelihoods."""
        return "length" in self.statistics

    @property
    def newcomers(self) -> int:
        return len(np.unique(self.speakers))

    @property
    def longest_run(self) -> int | None:
        """The most words in a row that any reply shares with a friend's message, if measured."""
        runs = self.statistics.get("longest_run")
        return None if runs is None else int(runs[..., 0].max())

    @property
    def real(self) -> "Result":
        """A `Result` for the real replies, with only style match: that metric's ceiling."""
        statistics = {"style_match": self.statistics[STYLE_CEILING]}
        return Result(self.speakers, self.friends, statistics, [()] * len(self.speakers))

    def where(self, chosen: NDArray[np.bool_]) -> "Result":
        """The result on just the chosen replies."""
        statistics = {name: rows[chosen] for name, rows in self.statistics.items()}
        written = list(compress(self.written, chosen))
        parts = self.speakers[chosen], self.friends[chosen], statistics, written
        return Result(*parts, self.seeds, self.cut_at)

    def by_friends(self) -> dict[str, "Result"]:
        """Split the result by number of friends, into the non-empty ranges of `FRIEND_COUNTS`."""
        return {
            name: self.where(chosen)
            for name, (least, most) in FRIEND_COUNTS.items()
            if (chosen := (least <= self.friends) & (self.friends <= most)).any()
        }

    def value(self, metric: str) -> float:
        """The score without its interval."""
        return float(METRICS[metric].score(self.statistics[METRICS[metric].statistics].sum(0)))

    def bits_per_byte(self, row: int) -> float | None:
        """The bits per byte of one real reply, or None if the system has no likelihood."""
        if "likelihood" not in self.statistics:
            return None
        return float(METRICS["bpb"].score(self.statistics["likelihood"][row]))

    def estimate(self, metric: str) -> Estimate:
        """The score with its 95% interval."""
        estimate = intervals.estimate(METRICS[metric].score, self.by_speaker(metric), self.seeds)
        return estimate.within(METRICS[metric].least, METRICS[metric].most)

    def beside(self, other: "Result") -> "Result":
        """This result with statistics zeroed where `other` lacks them, ready for a paired test.

        A slow system's speaker match counts only some of each speaker's replies. Likelihoods that
        were truncated at different places are of the same text only where neither was truncated.
        Raises UserError if the two are for different newcomers.
        """
        if not np.array_equal(self.speakers, other.speakers):
            raise UserError("Those results are for different newcomers. Evaluate both again.")
        paired = self.counting("likelihood", shared_text([self, other]))
        if "speaker_match" in other.statistics:
            return paired.counting("speaker_match", other.statistics["speaker_match"][:, 0, 1] > 0)
        return paired

    def counting(self, name: str, chosen: NDArray[np.bool_]) -> "Result":
        """Zero the named statistics of every reply but the chosen, so that only those count."""
        if name not in self.statistics or chosen.all():
            return self
        counted = self.statistics[name] * chosen[:, None, None]
        return replace(self, statistics={**self.statistics, name: counted})

    def same_replies(self, other: "Result") -> int | None:
        """How many queries got the very same first reply from both systems, if both are stored."""
        if not (all(self.written) and all(other.written)):
            return None
        return sum(a[0] == b[0] for a, b in zip(self.written, other.written, strict=True))

    def minus(self, other: "Result", metric: str) -> Difference:
        """This score minus the other's, by the paired test."""
        span = METRICS[metric].most - METRICS[metric].least
        return self._difference(METRICS[metric].score, other, metric).within(-span, span)

    def gain(self, baseline: "Result", metric: str = "ppl") -> Difference:
        """By how many percent this perplexity, or `bpb`, is lower than the baseline's."""
        score = METRICS[metric].score
        nats = self._difference(lambda totals: np.log(score(totals)), baseline, metric)
        value, low, high = (-100 * math.expm1(x) for x in (nats.value, nats.high, nats.low))
        return Difference(value, low, high, nats.p)

    def _difference(self, score: Scorer, other: "Result", metric: str) -> Difference:
        both = self.beside(other).by_speaker(metric), other.beside(self).by_speaker(metric)
        return intervals.difference(score, *both, [self.seeds, other.seeds])

    def by_speaker(self, metric: str) -> Floats:
        """A metric's statistics, summed over each speaker's replies."""
        starts = np.flatnonzero(np.append(True, self.speakers[1:] != self.speakers[:-1]))
        return np.add.reduceat(self.statistics[METRICS[metric].statistics], starts)

    def table(self) -> pa.Table:
        """The result as it is stored, with its statistics in single precision."""
        columns = {
            "speaker": self.speakers,
            "friends": self.friends,
            "written": pa.array(self.written, pa.list_(pa.string())),
        }
        if self.seeds:
            columns["seeds"] = [self.seeds] * len(self.speakers)
        tensor = pa.FixedShapeTensorArray.from_numpy_ndarray
        statistics = {k: np.ascontiguousarray(v, np.float32) for k, v in self.statistics.items()}
        return pa.table(columns | {name: tensor(rows) for name, rows in statistics.items()})

    @classmethod
    def from_table(cls, table: pa.Table) -> "Result":
        statistics = {
            name: table[name].combine_chunks().to_numpy_ndarray().astype(float)
            for name in table.column_names[3:]
            if name != "seeds"
        }
        seeds = tuple(table["seeds"][0].as_py()) if "seeds" in table.column_names else ()
        speakers = np.array(table["speaker"].to_pylist())
        written = table["written"].to_pylist()
        return cls(speakers, table["friends"].to_numpy(), statistics, written, seeds)


def shared_text(results: Sequence[Result]) -> NDArray[np.bool_]:
    """A mask of the replies on which these results' likelihoods cover the same text.

    That is all of them, unless the results differ in `max_tokens` or one is an outside system's.
    """
    scored = [result for result in results if "likelihood" in result.statistics]
    limits = {result.cut_at for result in scored} - {0}
    if len(scored) < 2 or (len(limits) < 2 and all(result.has_tokens for result in scored)):
        return np.ones(len(results[0].speakers), bool)
    runs = [result.statistics["likelihood"][:, 0] for result in scored]
    return shared_replies(runs, [result.cut_at or math.inf for result in scored], least=0)
