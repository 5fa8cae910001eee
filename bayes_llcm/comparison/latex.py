"""A comparison's table for a paper. It needs the booktabs package."""

import unicodedata
from collections.abc import Sequence

import pandas as pd

from bayes_llcm.comparison.report.titles import title_and_sign
from bayes_llcm.errors import check_choice, check_count
from bayes_llcm.methods.registry import title_of

_GREEK = set(range(0x3B1, 0x3CA)) - {0x3BF, 0x3C2}  # pdfLaTeX takes these small letters only as commands.
_ESCAPES = (
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
    }
    | {
        chr(code): f"$\\{unicodedata.name(chr(code)).split()[-1].lower().replace('lamda', 'lambda')}$"
        for code in _GREEK
    }
)
_ARROWS = {1: r" $\uparrow$", -1: r" $\downarrow$", 0: ""}


def as_latex(by_seed: pd.DataFrame, metrics: Sequence[str], digits: int) -> str:
    check_count("digits", digits, 0)
    for name in metrics:
        check_choice("Each of metrics", name, by_seed.select_dtypes("number").columns)
    runs = by_seed[list(metrics)].groupby("method", sort=False)
    means, deviations = runs.mean().round(digits), runs.std()
    header = [_escaped(title) + _ARROWS[sign] for title, sign in map(title_and_sign, metrics)]
    lines = [" & ".join(["Method", *header]) + r" \\", r"\midrule"]
    for method in means.index:
        cells = [_escaped(title_of(method))]
        for name in metrics:
            mean, deviation, sign = means[name][method], deviations[name][method], title_and_sign(name)[1]
            text = "--" if pd.isna(mean) else f"{mean:.{digits}f}"
            text = rf"\textbf{{{text}}}" if sign and sign * mean == (sign * means[name]).max() else text
            cells.append(text if pd.isna(deviation) else rf"{text} $\pm$ {deviation:.{digits}f}")
        lines.append(" & ".join(cells) + r" \\")
    return "\n".join(
        [rf"\begin{{tabular}}{{l{'r' * len(metrics)}}}", r"\toprule", *lines, r"\bottomrule", r"\end{tabular}", ""]
    )


def _escaped(text: str) -> str:
    text = " ".join(text.split()).translate(str.maketrans(_ESCAPES))
    return (
        "{}" * text.startswith(("[", "*")) + text
    )  # After the \\ that ends a row, LaTeX would take these for options.
