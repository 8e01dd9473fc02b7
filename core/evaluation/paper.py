"""The figures that the paper reports. They are from its Weibo corpus, and not from ours."""

from core.evaluation.formats import Table
from core.evaluation.metrics import IN_PAPER

_SCORES = ["System", *(metric.title for metric in IN_PAPER.values())]


def _table(key: str, title: str, columns: list[str], rows: dict[str, str]) -> Table:
    cells = [[name.replace("-", "\N{MINUS SIGN}"), *row.split()] for name, row in rows.items()]
    return Table(f"paper-{key}", f"The paper's {title}, on other data (Weibo)", columns, cells)


OVERALL = _table(
    "overall",
    "Table 1",
    [*_SCORES, "Parameters"],
    {
        "Seq2Seq": "7.33 3.91 3.13 2.74 0.329 0.149 0.133 0.370 0.012 0.041 62M",
        "Transformer": "10.95 5.85 4.41 3.80 0.803 0.205 0.155 0.454 0.016 0.032 65M",
        "Transformer+F": "11.11 5.90 4.47 3.46 0.790 0.182 0.157 0.485 0.020 0.052 65M",
        "Transformer⁺+F": "12.22 5.99 4.49 3.64 0.880 0.189 0.160 0.488 0.020 0.048 80M",
        "PAML": "11.20 6.19 4.69 4.01 0.884 0.201 0.174 0.495 0.021 0.054 80M",
        "Speaker+F+SN": "11.67 6.18 4.62 3.92 0.927 0.176 0.133 0.427 0.018 0.035 80M",
        "VHUCM+F+SN": "10.98 5.46 3.98 3.36 0.892 0.141 0.142 0.460 0.018 0.043 80M",
        "PCM+TA-SelfEmb": "11.82 6.28 4.68 4.01 0.971 0.196 0.183 0.586 0.023 0.061 80M",
        "PCM+TA": "11.64 6.32 4.80 4.15 0.940 0.238 0.169 0.530 0.024 0.062 80M",
    },
)
ABLATIONS = _table(
    "ablations",
    "Table 2",
    _SCORES,
    {
        "PCM+TA": "11.64 6.32 4.80 4.15 0.940 0.238 0.169 0.530 0.024 0.062",
        "-NS Loss": "11.00 5.78 4.34 3.73 0.954 0.188 0.167 0.550 0.022 0.053",
        "-GCN": "11.18 6.96 4.43 3.78 0.870 0.194 0.158 0.526 0.022 0.053",
        "-NS Loss -GCN": "10.88 5.34 4.00 3.44 0.615 0.194 0.167 0.510 0.020 0.052",
        "-NS Loss -GCN +RAG": "10.99 5.77 4.20 3.55 0.779 0.192 0.175 0.491 0.020 0.048",
        "TA as MAML's base": "10.64 5.36 2.93 3.34 0.790 0.169 0.165 0.548 0.021 0.055",
    },
)
HUMAN = _table(
    "human",
    "Table 3",
    ["System", "H-Appr", "H-Div", "H-Cons"],
    {
        "Seq2Seq": "2.77 1.84 2.27",
        "Transformer": "2.98 2.87 2.67",
        "Transformer+F": "3.09 2.78 2.45",
        "Transformer⁺+F": "3.15 2.72 2.88",
        "PAML": "3.05 2.68 3.02",
        "Speaker+F+SN": "2.91 2.66 3.02",
        "VHUCM+F+SN": "2.99 2.56 2.84",
        "PCM+TA-SelfEmb": "3.09 2.84 2.97",
        "PCM+TA": "3.17 2.79 3.09",
    },
)
GAMMA = _table(
    "gamma",
    "Table 4",
    ["System", "γ-0", "γ-0.1", "γ-0.2"],
    {
        "PCM+TA, training speakers": "0.99 0.99 0.89",
        "PCM+TA, 60 shots": "0.99 0.96 0.83",
        "PCM+TA": "0.99 0.95 0.82",
        "VHUCM+F+SN": "0.96 0.83 0.51",
        "Speaker+F+SN": "0.91 0.20 0.03",
    },
)
