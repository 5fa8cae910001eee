"""What an audit certifies, in numbers and in words."""

import math
from dataclasses import dataclass, field

import numpy as np

from bayes_llcm.decisions.audit_design import Among, errors_within


@dataclass(frozen=True, eq=False)
class Certificate:
    """From `Audit.certificate`. At its `confidence`, at most `most_wrong` accepted labels differ from the expert's.

    `str(certificate)` is a paragraph for a paper's methods.

    Attributes:
        accepted: For each item: the machine's label stands, unseen by the expert.
        labels: Each item's final label: a person's, or the machine's if accepted. None if it is still to review,
            or the expert could not tell.
        to_review: The rows that are neither accepted nor answered, the least sure first. A promise about the whole
            survey takes for granted that the expert answers them.
        max_error: The budget.
        among: "survey" or "machine": the labels that the budget is a share of.
        confidence: The chance that an audit's promise holds.
        most_wrong: The most accepted labels that can be wrong, at that confidence.
        bound: `most_wrong` as a share of `items`, or among the machine's labels, of the accepted and the `checked`.
            It is at most `max_error`.
        complete: Whether the sample was finished. If not, the promise holds as well, but for fewer labels.
        items: How many items the survey has, less those that were `known` to have no label.
        known: How many of them people had labelled before the audit.
        sampled: How many blind answers the promise rests on.
        sampled_sure: How many of those are for items that the model is as sure of as the accepted ones.
        sampled_wrong: How many of `sampled_sure` differ from the machine's label.
        checked: How many labels would be accepted, had the expert not looked at them outside the sample.
        unsure: How many of `items` have no final label, since the expert could not tell.
        seed: The audit's seed.
        seen_before: For how many of the sampled items a review had shown or exported the model's label earlier.

    Examples:
        >>> import bayes_llcm as bl
        >>> audit = bl.Audit(bl.MemberStack.from_probs([[0.9, 0.1]] * 1000, ["sand", "coral"]))
        >>> audit.record(audit.sample, ["sand"] * len(audit.sample))
        >>> print(audit.certificate())
        A classifier proposed labels for a survey of 1,000 items. ... at most 5% of all 1,000 final labels differ ...
    """

    accepted: np.ndarray = field(repr=False)
    labels: np.ndarray = field(repr=False)
    to_review: np.ndarray = field(repr=False)
    max_error: float
    among: Among
    confidence: float
    most_wrong: int
    bound: float
    complete: bool
    items: int
    known: int
    sampled: int
    sampled_sure: int
    sampled_wrong: int
    checked: int
    unsure: int
    seed: int
    seen_before: int = 0

    def __str__(self) -> str:
        accepted, waiting = int(self.accepted.sum()), len(self.to_review)
        sentences = [f"A classifier proposed labels for a survey of {self.items:,} items."]
        if self.known:
            sentences.append(f"People had already labelled {self.known:,} of them.")
        if self.sampled:
            early = "" if self.complete else ", which was stopped before its planned size"
            expert = "An expert" if self.seen_before else "An expert, blind to the classifier's labels,"
            sentences.append(
                f"{expert} labelled a uniformly random sample of {self.sampled:,} "
                f"{'of the others' if self.known else 'items'} (seed {self.seed}){early}."
            )
        if self.seen_before:
            sentences.append(
                "The classifier's labels were hidden meanwhile, but the expert may have seen them earlier for "
                f"{self.seen_before:,} of these items."
            )
        if accepted:
            sentences += self._promise(accepted)
        else:
            sentences.append("None of the classifier's labels was accepted unseen.")
        if self.unsure:
            sentences.append(f"The expert could not identify {self.unsure:,} of the items, left without a label.")
        if without := bound_without_unsure(self):
            sentences.append(without)
        if waiting:
            sentences.append(f"UNFINISHED: the expert has yet to label {waiting:,} items.")
        else:
            sentences.append("People examined every other item." if accepted else "People examined every item.")
        return " ".join(sentences)

    def _promise(self, accepted: int) -> list[str]:
        if self.among == "survey":
            whole = f"the labels for all {self.items:,} items" if self.unsure else f"all {self.items:,} final labels"
        elif self.checked:
            whole = f"these labels and the {self.checked:,} like them that the expert went on to check"
        else:
            whole = "these labels"
        sentences = [
            f"The classifier's most confident labels were accepted unseen for {accepted:,} items "
            f"({accepted / self.items:.1%})."
        ]
        if self.sampled_sure:
            sentences.append(
                f"Of {self.sampled_sure:,} sampled labels as confident as these, {self.sampled_wrong:,} differed from "
                "the expert's, counting any that the expert could not identify."
            )
        sentences.append(
            f"With {100 * self.confidence:g}% confidence, at most {100 * self.max_error:g}% of {whole} differ from "
            "those that the expert would give (exact hypergeometric tests, corrected for interim looks; bayes_llcm). "
            "This bound is for all classes together, and not for each class."
        )
        return sentences


def bound_without_unsure(certificate: Certificate) -> str:
    """Items with no label count in the survey's size. Says so where the labels that remain may be over the budget."""
    labelled = certificate.items - certificate.unsure
    if certificate.among != "survey" or certificate.most_wrong <= errors_within(certificate.max_error, labelled):
        return ""
    percent = math.ceil(1000 * certificate.most_wrong / labelled) / 10  # A bound is never rounded down.
    return f"Among the {labelled:,} items that have a label, the bound is {percent:g}%."
