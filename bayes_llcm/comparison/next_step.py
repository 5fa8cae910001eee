"""The command that fits what a comparison recommends."""

from bayes_llcm.methods.registry import METHODS


def flags_to_fit(name: str, backbone: str | None) -> list[str]:
    """The untrained CNN must be trained, which in `fit` only the LLCM and MC dropout can do."""
    if backbone != "two-block-cnn" or not METHODS[name].compared:
        return ["--method", name]
    return ["--method", name if name == "mc-dropout" else "llcm", "--train-backbone"]
