"""What tables and figures call each metric, and whether more of it is better (1), worse (-1) or neither (0)."""

METRICS = {
    "accuracy": ("Accuracy", 1),
    "f1": ("Macro F1", 1),
    "confidence": ("Confidence", 0),
    "top2_gap": ("Top-2 gap", 0),
    "nll": ("NLL", -1),
    "brier": ("Brier", -1),
    "ece": ("ECE", -1),
    "ece_equal_mass": ("ECE, equal mass", -1),
    "ece_classwise": ("ECE by class", -1),
    "auroc": ("AUROC", 1),
    "aurc": ("AURC", -1),
    "augrc": ("AUGRC", -1),
    "coverage": ("Best coverage", 1),
    "auroc_critical_k": ("AUROC by k", 1),
    "aurc_critical_k": ("AURC by k", -1),
    "coverage_critical_k": ("Best coverage by k", 1),
    "entropy": ("Entropy", 0),
    "expected_entropy": ("Expected entropy", 0),
    "mutual_information": ("Mutual information", 0),
    "kept": ("Share labelled", 1),
    "kept_accuracy": ("Right among them", 1),
    "ranking_aurc": ("AURC of its ranking", -1),
    "joint_nll": ("Joint NLL", -1),
    "shares_held": ("Shares held", 0),  # The aim is 0.9, and wider intervals always hold more.
    "shares_width": ("Interval width", 0),
    "seconds": ("Seconds", -1),
}


def title_and_sign(name: str) -> tuple[str, int]:
    """Also for an unfamiliar set's columns, such as "fpr95_entropy"."""
    measure, _, score = name.partition("_")
    if name not in METRICS and measure in ("auroc", "aupr", "fpr95"):
        return f"{measure.upper()}, {score.replace('_', ' ')}", -1 if measure == "fpr95" else 1
    return METRICS.get(name, (name, 0))
