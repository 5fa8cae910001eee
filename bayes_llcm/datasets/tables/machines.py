"""Signs that a table's labels may be a machine's, where its layout does not say."""

import re
from collections.abc import Callable

import pandas as pd

from bayes_llcm.datasets.blanks import is_blank
from bayes_llcm.datasets.tables.cells import Cells, Frame
from bayes_llcm.datasets.tables.layouts.base import Layout

_MACHINE = re.compile(
    r"robot|alleviate|machine|model|predict|suggest|classifier|detector|algorithm|automat|pseudolabel|yolo|resnet"
    r"|(?<![a-z])(ai|ml|auto|bot|cnn|pseudo)(?![a-z])"
)
_YES = {"true", "t", "1", "1.0", "yes", "y", "x", "ok", "verified", "validated", "confirmed", "reviewed", "approved"}
_YES |= {"checked", "accepted", "human", "manual"}
_NO = {"", "false", "f", "0", "0.0", "no", "n"}
# Each kind of column by its header, without spaces or punctuation, and which of its cells are a sign.
_SIGNS: dict[str, Callable[[str], bool]] = {
    # Whether a machine gave the label, or which one.
    r"(is)?(machine|auto(mat(ic|ed))?|predict(ed|ion)|ai|ml|pseudo)(generated|label(l?ed)?)?"
    r"|(is)?un(confirmed|verified|reviewed)|needsreview|(model|classifier|detector)(name|id|version)?": (
        lambda cell: cell not in _NO
    ),
    # Who gave it.
    r"(label|annotation|classification|identification)?"
    r"(annotator|label+er|observer|author|creator|source|origin|provenance|method|type|mode)(name|type|id)?"
    r"|(source|origin|provenance|method|type)of(label|annotation|classification|identification)s?"
    r"|(user)?(first|last)name|user(name|username|fullname)?|.+edby|.*verificationstatus": (
        lambda cell: _MACHINE.search(cell) is not None
    ),
    # Whether a person has checked it.
    r".*(verified|validated|confirmed|reviewed|checked|approved|human|manual|groundtruth)"
    r"|(.*(label|annotation|classification|review|validation))?status": lambda cell: cell not in _YES,
}
_SCORE = (
    r".*(confidence|conf|probability|prob|likelihood|certainty)(score|pct|percent)?1?"
    r"|((pred|det|model|machine|label|class).*)?score"
)


def _is_short_of_certain(cell: str) -> bool:
    return re.fullmatch(r"|(1|100)([.,]0*)? ?%?", cell) is None


def _test_for(column: str, with_scores: bool) -> Callable[[str], bool] | None:
    signs = _SIGNS | ({_SCORE: _is_short_of_certain} if with_scores else {})
    return next((test for kind, test in signs.items() if re.fullmatch(kind, re.sub(r"\W", "", column))), None)


def suspect_columns(header: list[str], with_scores: bool) -> list[str]:
    """A tool that says whose each label is may keep its machine's scores beside a person's label."""
    return [column for column in header if _test_for(column, with_scores)]


def sign_of_machines(cells: Cells, layout: Layout, columns: tuple[str, ...], frame: Frame) -> str:
    """A sentence, or "" if there is no sign among the rows whose labels count as people's."""
    if not (trusted := (frame["label"] != "") & ~frame["machine"]).any():
        return ""
    telling = (cell for role in layout.machine_roles if role in cells for cell in cells.column(role))
    if layout.if_no_annotator and all(map(is_blank, telling)):
        return f"{cells.sheet.name} {layout.if_no_annotator}"
    sheet, label = cells.sheet, cells.found["label"]
    if _MACHINE.search(label):
        return f"The labels of {sheet.name} are from its column {label!r}, and may be a machine's."
    for column in columns:
        test, values = _test_for(column, with_scores=True), sheet.columns[column]
        assert test is not None
        distinct = pd.unique(values[trusted])
        for cell in () if all(map(is_blank, distinct)) else distinct:
            if test("" if is_blank(cell) else cell.lower()):
                return (
                    f"Line {cells.line(trusted & (values == cell))} of {sheet.name} has the {column} {cell[:60]!r}, "
                    "so some labels may be a machine's. They count as people's: empty those that are not."
                )
    return ""
