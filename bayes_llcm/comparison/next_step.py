"""The command that fits what a comparison recommends."""

from bayes_llcm.methods.registry import METHODS


def flags_to_fit(name: str, backbone: str | None) -> list[str]:
    """`compare` trains the untrained CNN unasked. `fit` must be told to, and only two of those methods can."""
    if backbone != "two-block-cnn" or not METHODS[name].compared:
        return ["--method", name]
    return ["--method", name if name == "mc-dropout" else "llcm", "--train-backbone"]
