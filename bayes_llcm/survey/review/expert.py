"""`review_survey`: the whole review, with a function in the expert's place."""

import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from bayes_llcm._common.labels import Label, check_length
from bayes_llcm._common.runtime import Device, standard_torch
from bayes_llcm.datasets.points import Area
from bayes_llcm.datasets.reader import ReadOptions
from bayes_llcm.decisions.answers import as_answers
from bayes_llcm.decisions.audit_certificate import Certificate
from bayes_llcm.decisions.audit_design import Among
from bayes_llcm.errors import InputError, some, warn
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.survey.export.predictions import input_columns
from bayes_llcm.survey.review.exporting import export
from bayes_llcm.survey.review.flow import Review, open_review
from bayes_llcm.survey.review.options import ReviewOptions
from bayes_llcm.survey.review.refitting import Refitter

Expert = Callable[[pd.DataFrame], Any]
_MOST_AT_ONCE = 100
_NO_LISTS = (str, Set, Mapping, pd.DataFrame)
_SHOWN = ("item", "image", "group", "row", "column", "width", "height")


@standard_torch()
def review_survey(
    model: PosteriorPredictive | str | os.PathLike[str],
    data: Any,
    expert: Expert,
    max_error: float | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    among: Among | None = None,
    confidence: float | None = None,
    audit: int | None = None,
    k: float | None = None,
    order: str | None = None,
    exclude: Sequence[Label] | None = None,
    points: int | None = None,
    grid: int | None = None,
    area: Area | None = None,
    seed: int | None = None,
    annotator: str | None = None,
    device: Device = "auto",
    progress: bool = False,
    **reading: Unpack[ReadOptions],
) -> Certificate:
    """Takes a survey to certified labels, as `bayes-llcm review` does, with a function for the expert.

    The expert teaches the model its hardest items, labels a random sample for the audit, and then labels what the
    audit does not accept. A setting that is left out is as the review in `out` last had it, or else its default.

    Args:
        model: From `fit_survey`, or the folder that it was saved in. Any other last-layer model is not taught.
        data: A folder of photos, an .npz, one or more tables, what `load_dataset` returns, or `x` in memory.
        expert: Gets a data frame of at most 100 items, and returns a label for each, or None for "can't tell".
            The frame's index is the items' positions in `data`. It has the columns `item`, which is the name, `group`,
            `step` ("teach", "audit" or "finish"), and for pictures `image`, `row` and `column`. It never has the
            model's labels. A list must be in the frame's order. A Series is matched to the frame by its index.
            A name that differs from a class only in case, spaces or punctuation is that class. Any other name is a
            new class, with a warning.
        max_error: The most labels that may differ from the expert's, as a share. By default 0.05.
        out: A folder for the answers and a CSV export. If it holds a review, that one goes on, and the command can
            open it too. Without it nothing is kept.
        among: "survey", the default, or "machine", as for `Audit`.
        confidence: The chance that the promise holds. By default 0.9.
        audit: The size of the audit's sample. By default, that which is expected to save the most answers.
        k: Accept no label whose critical k is at or below this.
        order: Of teaching: "margin", the default, "k-sigma" or "information", as for `review_order`.
        exclude: The classes to leave out of the exported cover.
        points: For a model of points and photos that have none: how many to place at random in each; by default 50.
        grid: Place this many by this many instead.
        area: Where to place them, as for `predict_survey`.
        seed: For those points and the audit's sample. By default the audit draws its own, which the result records.
        annotator: The name that is saved with each answer. By default the login name.
        device: For the backbone: "cpu", "cuda", "mps" or "auto".
        progress: Show the feature pass on standard error.
        **reading: The keywords of `load_dataset`, such as `images`. `merge` joins the model's classes too.

    Returns:
        The certificate. Its `labels` and `accepted` have an entry for each row of `data`, in `predict_survey`'s order.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import make_blobs
        >>> x, y = make_blobs(700, cluster_std=0.9, random_state=0)
        >>> model = bl.fit_survey((x[:100], y[:100]), bl.SingleHead(prior_scale=4)).predictive
        >>> truth = y[100:]
        >>> certificate = bl.review_survey(model, x[100:], lambda items: truth[items.index], max_error=0.05, seed=0)
        >>> certificate.most_wrong, bool((certificate.labels != truth).sum() <= 30), len(certificate.to_review)
        (30, True, 0)
    """
    if not callable(expert):
        raise InputError(f"expert must be a function from a data frame to labels, not {type(expert).__name__}.")
    if not isinstance(model, PosteriorPredictive | str | os.PathLike):
        raise InputError(f"model must be fitted.predictive or a saved model's folder, not {type(model).__name__}.")
    if unknown := reading.keys() - ReadOptions.__annotations__.keys():
        raise InputError(f"There is no keyword {min(unknown)!r}. Check its spelling.")
    flags: dict[str, Any] = {
        "max_error": max_error,
        "among": among,
        "confidence": confidence,
        "audit": audit,
        "k": k,
        "order": order,
    }
    flags |= {"points": points, "grid": grid, "area": area, "seed": seed}
    given: dict[str, Any] = {name: value for name, value in (flags | reading).items() if value is not None}
    if exclude is not None:
        given["exclude"] = list(map(str, [exclude] if isinstance(exclude, str) else exclude))
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        model = model if isinstance(model, PosteriorPredictive) else Path(model)
        review = open_review(
            ReviewOptions(model, data, given, folder, annotator=annotator, device=device, progress=progress)
        )
        cleanup.callback(review.session.store.close)
        certificate = _answered_by(expert, review)
        if out is not None:
            export(review, "csv")
        return _by_row(certificate, review)


def _answered_by(expert: Expert, review: Review) -> Certificate:
    session, refitter = review.session, Refitter(review)
    item_of, columns = session.catalogue.item_of, input_columns(session.catalogue.rows)
    table = pd.DataFrame({name: columns[name] for name in _SHOWN if name in columns})
    row_of = np.flatnonzero(item_of >= 0)[np.unique(item_of[item_of >= 0], return_index=True)[1]]
    while (certificate := review.certificate()) is None:
        count = min(review.teaching.until_refit, _MOST_AT_ONCE) if review.step == "teach" else _MOST_AT_ONCE
        if refitter.is_due:
            refitter.refit()
        elif not (items := review.upcoming("review", count)):
            review.start_audit()
        else:
            asked = table.iloc[row_of[items]].assign(step=review.step)
            answers = as_answers(_asked_of(expert, asked), session.base.predictive.classes, "the expert's answer")
            labels = dict(zip(items, _as_classes(answers, [*session.classes(), *session.merge]), strict=True))
            seen = {item: session.answers[item].id for item in items if item in session.answers}
            review.answer(labels, seen, allow_new=True, is_blind=True, tests_model=True)
    return certificate


def _asked_of(expert: Expert, asked: pd.DataFrame) -> Any:
    """An answer for each row. Taking them in the wrong order would certify labels that the expert never gave."""
    answers = expert(shown := asked.copy())
    if not shown.index.equals(asked.index) or not hasattr(answers, "__len__") or isinstance(answers, _NO_LISTS):
        raise InputError("expert must leave its data frame's rows in place, and return a list with a label for each.")
    check_length("The expert's answer", len(answers), len(asked))
    if isinstance(answers, pd.Series):
        if set(answers.index) != set(asked.index):
            raise InputError("The expert's Series must have the index of its data frame. Or return a list, in order.")
        answers = answers.loc[asked.index]
    for name, label in zip(asked["item"], answers, strict=False):
        if label is pd.NA or (isinstance(label, float) and np.isnan(label)):
            raise InputError(f'The expert gave NaN for item {name}. For "can\'t tell", return None in a list.')
    return answers


def _as_classes(answers: list[Label | None], known: list[str]) -> list[str | None]:
    """No person sees these answers, so a slip in spelling must not become a class unnoticed."""
    names: dict[str, str] = {}
    for name in dict.fromkeys(str(label) for label in answers if label is not None):
        alike = {name} if name in known else {each for each in known if _letters(each) == _letters(name)}
        if len(alike) != 1:
            warn(f"The expert's answer {name!r} is taken as a new class. The others are {some(known, 10)}.")
            known = [*known, name]
        names[name] = alike.pop() if len(alike) == 1 else name
    return [None if label is None else names[str(label)] for label in answers]


def _letters(name: str) -> str:
    """Without case, spaces or punctuation. Within a number it counts: 1.1 is not 11, and -1 is not 1."""
    return re.sub(r"(?<=[^\W\d_])[\W_]+|[\W_]+(?![\W_]*\d)", "", name.strip().casefold()) or name


def _by_row(certificate: Certificate, review: Review) -> Certificate:
    """A review's labels are text. Here they become the model's own kind again, such as whole numbers."""
    session, item_of = review.session, review.session.catalogue.item_of
    own = {str(label): label for label in session.base.predictive.classes}
    if not isinstance(session.base.predictive.classes[0], str):
        own |= {name: int(name) for name in session.classes() if name.removeprefix("-").isdecimal()}
    accepted = review.accepted[item_of] & (item_of >= 0)
    labels = np.where(accepted, session.version.predicted[item_of], session.human_labels()[item_of])
    labels[item_of < 0] = None
    labels[:] = [own.get(label, label) for label in labels]
    return replace(certificate, accepted=accepted, labels=labels)
