"""The paper's tables and our controls, made from whatever results there are."""

from core.evaluation import empty_controls, plan, seeds
from core.evaluation.formats import Table
from core.evaluation.results import Results
from core.evaluation.tables import controls, gamma, style, systems
from core.systems.recipe import ABLATIONS, CONTEXT_MODELS, FLOORS, PAST_THE_PAPER, TABLE_1
from core.systems.recipes import listed


def tables(results: Results) -> list[Table]:
    """The tables that have a row."""
    return [table for table in every_table(results) if table.rows]


def every_table(results: Results) -> list[Table]:
    friends, results = controls.friends(results), empty_controls.without(results)
    ours, overall = [plan.OURS], [*listed(TABLE_1, FLOORS), *results.outside]
    return [
        systems.in_paper(results, "overall", "Table 1: overall performance", overall),
        systems.in_paper(results, "ablations", "Table 2: ablations", listed(ABLATIONS), ours),
        gamma.at_paper_margins(results),
        systems.in_paper(results, "context", "The context models", listed(CONTEXT_MODELS)),
        systems.in_paper(results, "beyond", "Past the paper", listed(PAST_THE_PAPER), ours),
        systems.beyond_gains(results),
        systems.likelihood(results),
        style.style_match(results),
        systems.paired(results),
        friends,
        controls.shots(results),
        controls.friend_counts(results),
        gamma.over_margins(results),
        style.strength(results),
        controls.dial(results),
        seeds.table(results),
        *(sweep.table() for sweep in results.sweeps),
    ]
