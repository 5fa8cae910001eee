"""The studies' tables as LaTeX, for the booktabs and graphicx packages. Every cell is plain text."""

import re

import pandas as pd

_ESCAPES = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[*"}  # After the end of a row, LaTeX would take these for its options.
    | {mark: f"{{${mark}$}}" for mark in "<>|"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"σ": r"$\sigma$", "τ": r"$\tau$", "−": "$-$", "≤": r"$\le$", "≥": r"$\ge$"}
)
_FLOAT = r"""\begin{table}[htbp]
\centering
\caption{%s}
\label{%s}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%s}
\end{table}
"""


def document(sections: dict[str, str], name: str) -> str:
    """A float for each table, captioned by the words of its section, and labelled tab:NAME:TITLE."""
    parts = []
    for title, section in sections.items():
        blocks, label = section.split("\n\n"), f"tab:{name}:" + "-".join(re.findall(r"[a-z0-9_]+", title.lower()))
        tables = [block for block in blocks if block.startswith("| ")]
        words = _text(" ".join([f"{title}.", *(block for block in blocks if block not in tables)]))
        for count, table in enumerate(tables, 1):
            header, _, *rows = (list(map(_text, line[2:-2].split(" | "))) for line in table.split("\n"))
            tabular = pd.DataFrame(rows, columns=header).style.hide().to_latex(hrules=True).strip()
            parts.append(_FLOAT % (words, label + f"-{count}" * (count > 1), tabular))
        parts += [] if tables else [words + "\n"]
    return "\n".join(parts)


def _text(cell: str) -> str:
    return re.sub("`(.*?)`", r"\1", cell).replace("\\|", "|").translate(_ESCAPES)
