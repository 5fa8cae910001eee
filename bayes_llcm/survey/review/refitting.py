"""A new version of the model from the answers so far. It is not scored, since the audit will judge it."""

import threading
import traceback
from dataclasses import replace

import numpy as np

from bayes_llcm.datasets.items import Items, concatenate, make_items, texts
from bayes_llcm.errors import InputError, ResultWarning, first_line, recorded_warnings
from bayes_llcm.methods.anchored import AnchoredLLCM
from bayes_llcm.methods.base import Method, fit_of, with_fit
from bayes_llcm.methods.laplace import LastLayerLaplace
from bayes_llcm.methods.single_head import PriorMethod
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.survey.model import SurveyModel
from bayes_llcm.survey.review.flow import Review
from bayes_llcm.survey.review.session import Session
from bayes_llcm.survey.review.store import StoredAudit
from bayes_llcm.survey.review.teaching import MORE


class Refitter:
    """Call it with the session's lock held, except for `refit` and `wait`."""

    def __init__(self, review: Review) -> None:
        self._review, self._session = review, review.session
        self._thread: threading.Thread | None = None
        self._made: int | None = None  # The last version that it made, which the next one replaces.
        self._retry_at = 0
        self.running, self.failure = False, ""

    @property
    def is_due(self) -> bool:
        review, session = self._review, self._session
        can_help = session.can_refit and review.step == "teach" and session.unlabelled.any()
        return bool(can_help) and not review.teaching.until_refit and session.to_learn_from >= self._retry_at

    def start(self) -> None:
        """In the background, while the expert goes on."""
        if not self.running:
            self.running, self.failure = True, ""
            self._thread = threading.Thread(target=self._run, args=(self._review.stored,), daemon=True)
            self._thread.start()

    def wait(self) -> None:
        if self._thread is not None:
            self._thread.join()

    def refit(self, audit: StoredAudit | None = None) -> None:
        """`audit` is the one that the user has chosen to leave, if any."""
        review, session = self._review, self._session
        with session.lock:
            count, latest = session.to_learn_from, session.version.predictive.method
            labels, elsewhere = session.human_labels(), _answered_elsewhere(session)
        predictive = _refitted(session.base.predictive, latest, _training_items(session, labels, elsewhere))
        with session.lock:
            session.keep_merge()
            number = session.store.new_version(session.base_id, count)
        predictive.save(session.version_folder(number))
        version = session.version_of(number, predictive)
        with session.lock:
            spare: int | None = number
            if review.stored == audit:  # An audit that has started meanwhile keeps its version.
                if audit is not None:
                    session.store.note("left", {str(audit.number): True})
                review.use(version)
                spare, self._made = self._made, number
            self.running = False  # Under the lock, so that no page sees the new version as still under way.
            if spare is not None:
                session.drop_version(spare)

    def _run(self, audit: StoredAudit | None) -> None:
        try:
            self.refit(audit)
        except Exception as error:  # The page must hear of it, and the review go on.
            self._retry_at, self.failure, self.running = self._session.to_learn_from + MORE, first_line(error), False
            if not isinstance(error, InputError):
                traceback.print_exc()


def _refitted(base: PosteriorPredictive, latest: Method, items: Items) -> PosteriorPredictive:
    """It keeps the first version's prior, average and temperature, which held-out labels chose together."""
    classes = list(dict.fromkeys([*map(str, base.classes), *sorted(set(items.labels))]))
    method, photos = with_fit(latest, fit_of(latest)), items.digests
    method.progress = False
    # Laplace's fitted scale is that of its spread alone, so it cannot stand in for a search.
    if isinstance(method, PriorMethod) and not isinstance(method, LastLayerLaplace):
        method.prior_scale = getattr(base.method, "fitted_prior_scale", None) or method.prior_scale
    training, groups = replace(items, groups=None), photos if 1 < len(set(photos)) < len(photos) else None
    with recorded_warnings(silence=ResultWarning):  # They were given for the first version.
        if isinstance(method, AnchoredLLCM) and list(method.classes) == classes:
            method.refit(training, groups=groups)
        else:
            method = with_fit(method, None).fit(training, classes=classes, groups=groups)
    unscored = np.full((len(items), len(classes)), np.nan, dtype=np.float32)
    items = replace(items, held_out_probs=unscored, held_out_spread=unscored)
    summary = {**SurveyModel(base).summary, "items": len(items), "scores": {}}
    return SurveyModel.of(PosteriorPredictive(method, base.average, base.temperature), items, None, summary).predictive


def _training_items(session: Session, labels: np.ndarray, elsewhere: list[Items]) -> Items:
    """All that people have labelled, as corrected, except the model's test split."""
    items = session.items
    chosen = np.flatnonzero(labels.astype(bool) & (items.splits != "test"))
    found = concatenate([replace(items[chosen], labels=labels[chosen], answered=session.answered[chosen]), *elsewhere])
    return replace(found, splits=np.full(len(found), "train", dtype=object))


def _answered_elsewhere(session: Session) -> list[Items]:
    """Items that this data lacks, as the store remembers them."""
    answers = {key: history[-1] for key, history in session.elsewhere.items() if history[-1].label}
    if not answers or not (stored := [each for each in session.store.items(session.space) if each.key in answers]):
        return []
    keys, digests, names, groups = map(texts, zip(*((e.key, e.digest, e.name, e.group) for e in stored), strict=True))
    features = np.stack([np.frombuffer(each.features, "<f4") for each in stored])
    columns = {"keys": keys, "digests": digests, "groups": groups, "labels": texts(answers[key].label for key in keys)}
    return [make_items("The answers", [None] * len(stored), names, features=features, **columns)]
