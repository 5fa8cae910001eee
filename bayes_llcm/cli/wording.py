"""The workflows' results as sentences."""

from __future__ import annotations

import shlex
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from bayes_llcm.datasets.items import units_of
from bayes_llcm.datasets.splits import CALIBRATION, CALIBRATION_SHARE
from bayes_llcm.decisions.rule import DEFAULT_RULE
from bayes_llcm.decisions.threshold import Threshold, rule_of, shortfall
from bayes_llcm.errors import some
from bayes_llcm.methods.registry import METHODS, title_of
from bayes_llcm.storage.folder import CHECK

if TYPE_CHECKING:  # A command loads only its own workflow.
    from bayes_llcm.comparison.comparison import Comparison
    from bayes_llcm.datasets.inspect import Inspection
    from bayes_llcm.survey.cross_fitting import HeldOutScores
    from bayes_llcm.survey.fit import FittedSurvey


def inspection(found: Inspection) -> list[str]:
    def listed(counts: dict[str, int], ending: str = "") -> str:
        return ", ".join(f"{count:,} {name}{ending}" for name, count in counts.items())

    shapes = f" ({listed(found.shapes, 's')})" if found.shapes else ""
    lines = [f"Read as: {layout}" for layout in found.understood] + [
        f"Labelled items: {found.items:,}{shapes}. Unlabelled: {found.unlabelled:,}.",
        f"Photos: {found.photos:,}, of which {found.missing_images:,} are missing. Dives or sites: {found.groups:,}.",
        f"Splits: {listed(found.splits) or 'none given'}.",
        f"Classes: {len(found.classes):,}",
    ]
    lines += [f"{count:>10,}  {name}" for name, count in found.classes.items()]
    for reason, each in found.left_out.items():
        examples = ", ".join(each["examples"][:3]) + ", ..." * (each["count"] > 3)
        lines.append(f"Left out: {each['count']:,}. {reason}: {examples}")
    if found.missing_images:
        lines.append("If the images are elsewhere, name their folder with --images.")
    return lines + [f"Warning: {note}" for note in found.warnings]


def comparison(found: Comparison, out: Path, for_fit: list[str]) -> list[str]:
    table, best = found.table(), found.recommended
    width = max(16, *(len(title_of(name)) + 1 for name in found.methods))
    lines = []
    for on in (name for name in found.sets if name == "test" or name.endswith(" 3")):  # The report has each severity.
        images = "test images, after temperature" if on == "test" else f"under {on}"
        lines.append(f"{'':{width}}accuracy     NLL    AURC  joint NLL  shares held  ({images})")
        for name, row in found.table(on=on).iterrows():
            numbers = "{accuracy:8.3f}{nll:8.3f}{aurc:8.3f}{joint_nll:11.3f}{shares_held:13.0%}".format(**row)
            lines.append(f"{title_of(str(name)):{width}}{numbers}")
    kept, accuracy = table["kept"][best], table["kept_accuracy"][best]
    labels = f"{kept:.1%} of the test images, {accuracy:.1%} of them rightly" if kept else "no test image"
    paragraphs = [
        "NLL scores each label's probability, AURC how well the errors are ranked last, and joint NLL ten labels "
        "together. Lower is better. Shares held: the classes whose true share lies in the method's 90% interval.",
        *(f"For {purpose}: {words}" for purpose, words in found.recommendations.items()),
        f"With its threshold set for 95% accuracy, {title_of(best)} labels {labels}.",
    ]
    lines += [
        line for each in paragraphs for line in textwrap.wrap(each, 110, subsequent_indent="  ", break_on_hyphens=False)
    ]
    if best in METHODS:
        lines.append(f"To use it: bayes-llcm fit {shlex.join(for_fit)} --max-error 0.05 --out MODEL")
    return [*lines, f"Report: {out / 'report.html'}"]


def fit(fitted: FittedSurvey, wanted_guarantee: bool, out: Path) -> list[str]:
    threshold, lines = fitted.predictive.threshold, []
    for name, scores in fitted.scores.items():
        accuracy = "{value:.1%} ({low:.1%} to {high:.1%})".format(**vars(scores.accuracy))
        lines.append(f"Accuracy on {scores.items:,} items, by {name}: {accuracy}")
        lines += _by_rule(scores) if threshold is None and name != "cross-validation across clumps" else []
    if threshold is not None:
        lines += _budget(fitted, threshold, wanted_guarantee)
    if len(missed := fitted.classes["recall"][lambda recall: recall < 0.5]):
        recalls = some([f"{name} {recall:.0%}" for name, recall in missed.items()], 5)
        lines.append(f"The model misses most items of some classes. Their recall: {recalls}")
    if (out / CHECK).is_file():
        lines.append(f"Each class's precision, recall and confusions: {out / CHECK}")
    return [*lines, f"Saved the model in {out}"]


def prediction(counts: pd.DataFrame, threshold: Threshold | None, k: float | None, out: Path) -> list[str]:
    totals = counts.groupby(counts["problem"].where(counts["problem"] != "", counts["decision"]), sort=False)["items"]
    count_of = totals.sum().to_dict()
    accepted, reviewed = count_of.pop("accept", 0), count_of.pop("review", 0)
    rule = "." if k is None else f", at k = {k:g}."
    lines = [f"Wrote {out}: {accepted:,} accepted and {reviewed:,} for review{rule}"]
    if k is None and threshold is None:
        lines.append(f"A label was accepted if it had {DEFAULT_RULE}.")
    if k is None and threshold is not None:
        lines.append(rule_of(threshold))
        if threshold.value is not None:
            basis = "was tested" if threshold.guaranteed else "is a rough estimate"
            lines[-1] += f" That {basis} for {100 * threshold.max_error:g}% wrong, on the model's labelled data."
    lines.append(f"The error on this survey has NOT been checked. {_audit(threshold)}")
    return lines + [f"Not predicted, and marked for review: {count:,}. {why}." for why, count in count_of.items()]


def _audit(threshold: Threshold | None) -> str:
    budget = 0.05 if threshold is None else threshold.max_error
    command = f"bayes-llcm review MODEL SURVEY --max-error {budget:g}"
    return f"To certify a survey by auditing a random sample of it:\n  {command}"


def _by_rule(scores: HeldOutScores) -> list[str]:
    default = {"accepted": scores.accepted / scores.items, "accuracy": 1 - scores.wrong / max(scores.accepted, 1)}
    rules = {"The default rule": default} | {f"--k {k}": each for k, each in scores.at_k.items()}
    return [
        f"  {rule} accepts {each['accepted']:.0%}"
        + (f", of which {each['accuracy']:.1%} are right" if each["accepted"] else "")
        for rule, each in rules.items()
    ]


def _budget(fitted: FittedSurvey, threshold: Threshold, wanted_guarantee: bool) -> list[str]:
    data = fitted.data
    units, photos = units_of(data), len(set(data.photo_numbers))
    kind = "photos" if units.max() + 1 >= photos else "dives, sites or other groups"
    lines = [str(threshold)]
    if wanted_guarantee and not threshold.guaranteed:
        labelled, held = (len(set(units[rows])) for rows in (data.splits != "test", data.splits == CALIBRATION))
        lines.append(shortfall(held or round(CALIBRATION_SHARE * labelled), threshold, kind))
        lines[-1] += f" Calibration takes a quarter of the {labelled:,} labelled, or the validation split if larger."
        if 2 * (units.max() + 1) < photos:
            lines.append("If new photos come from these same groups, fit without the groups to count photos.")
        lines.append("--estimate gives a threshold that is not guaranteed.")
        lines.append(f"An audit needs no more labelled {kind}. {_audit(threshold)}")
    elif threshold.value is None and wanted_guarantee:
        lines.append("Allow more error, label more, or add --estimate for a threshold that is not guaranteed.")
        lines.append(_audit(threshold))
    elif threshold.guaranteed:
        lines.append(
            f"It also takes the {kind} as independent, and their labels as right. Another site, season or camera "
            f"breaks it, and so do labelled items that were picked or balanced by class. {_audit(threshold)}"
        )
    if threshold.value is None:
        return lines
    items, accepted, wrong = (sum(row[name] for row in threshold.per_class) for name in ("items", "accepted", "wrong"))
    where = f"calibration items in {threshold.units:,} {kind}" if threshold.guaranteed else "held-out items"
    lines.append(_outcome(where, items, accepted, wrong))
    if (test := fitted.scores.get("test")) is not None:
        lines.append(_outcome("test items", test.items, test.accepted, test.wrong))
    return lines + _by_class(threshold)


def _outcome(what: str, items: int, accepted: int, wrong: int) -> str:
    error = wrong / max(accepted, 1)
    return f"Of {items:,} {what}, it accepts {accepted / items:.0%}, with {wrong:,} wrong ({error:.1%})."


def _by_class(threshold: Threshold) -> list[str]:
    lines = ["The budget is for all classes together. By class:", "     Items  Accepted     Wrong      Lost  Class"]
    for row in sorted(threshold.per_class, key=lambda row: -row["items"]):
        over = row["wrong"] > threshold.max_error * row["accepted"]
        note = " (too rare to accept)" if row["class"] in threshold.never else " (over budget)" * over
        counts = "".join(f"{row[name]:>10,}" for name in ("items", "accepted", "wrong", "lost"))
        lines.append(f"{counts}  {row['class']}{note}")
    return [*lines, "Wrong: accepted as this class, and of another. Lost: of this class, and accepted as another."]
