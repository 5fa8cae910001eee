"""The command that fits what a comparison recommends."""

from bayes_llcm.methods.registry import METHODS


def flags_to_fit(name: str, backbone: str | None) -> list[str]:
    """`compare` trains the untrained CNN unasked, and `fit` must be told to."""
    if backbone == "two-block-cnn" and METHODS[name].compared:
        return ["--method", name, "--train-backbone"]
    return ["--method", name, *["--tune"] * (backbone or "").endswith(", tuned")]
