"""Every public name and method explains its parameters and its result, and has an example that works."""

import doctest
import inspect
import re
from functools import cached_property
from types import FunctionType

import pytest

import bayes_llcm as bl

PROPERTY = property | cached_property


def members(cls):
    """The public methods and properties that we wrote for a class, with those that it inherits from ours."""
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("bayes_llcm.")]
    written = PROPERTY | FunctionType | classmethod | staticmethod
    names = [name for base in ours for name, each in vars(base).items() if isinstance(each, written)]
    names = [name for name in names if name != "extra_repr"]  # torch calls it, and users don't.
    return {name: getattr(cls, name) for name in names if name[0] != "_" or name == "__call__"}


def section(docstring, title):
    found = re.search(rf"^{title}:\n((?: .*\n|\n)*)", inspect.cleandoc(docstring or "") + "\n", re.MULTILINE)
    return found[1] if found else ""


def entries(docstring, title):
    return set(re.findall(r"^ {4}\**(\w+): \S", section(docstring, title), re.MULTILINE))


def gaps(thing, owner=None):
    """What a docstring lacks. A method's example may stand in the docstring of its class, `owner`."""
    docstring = thing.__doc__
    if not docstring:
        return ["a docstring"]
    if isinstance(thing, PROPERTY):
        return []
    found = []
    if not (inspect.isclass(thing) and issubclass(thing, (Exception, dict))):
        signature = inspect.signature(thing)
        taken = {name for name in signature.parameters if name != "self" and name[0] != "_"}
        arguments = entries(docstring, "Args")
        # The fields of a result are read, not passed, so they stand under Attributes.
        explained = arguments or (entries(docstring, "Attributes") if inspect.isclass(thing) else set())
        found += [f"the parameter {name}" for name in sorted(taken - explained)]
        found += [f"no parameter is called {name}" for name in sorted(arguments - taken)]
        if inspect.isroutine(thing) and signature.return_annotation not in (None, "None"):
            found += [] if section(docstring, "Returns") else ["Returns"]
    shown_by_class = owner is not None and f".{thing.__name__}(" in section(owner.__doc__, "Examples")
    return found if ">>> " in section(docstring, "Examples") or shown_by_class else [*found, "an example"]


def documented(name):
    """A public name and its members, each with its class. Those that the class lists as attributes need no more."""
    thing = getattr(bl, name)
    inside = members(thing) if inspect.isclass(thing) else {}
    listed = entries(thing.__doc__, "Attributes")
    return {name: (thing, None)} | {f"{name}.{key}": (each, thing) for key, each in inside.items() if key not in listed}


def test_what_counts_as_a_gap():
    def scale(values, factor) -> list:
        """Scales.

        Args:
            values: Numbers.
            by: The factor.
        """

    assert gaps(scale) == ["the parameter factor", "no parameter is called by", "Returns", "an example"]
    assert "LLCM.fit" in documented("LLCM")


def test_every_public_docstring_is_whole():
    found = {key: gaps(*each) for name in bl.__all__ for key, each in documented(name).items()}
    lacking = [f"{key}: {', '.join(lacks)}" for key, lacks in found.items() if lacks]
    assert not lacking, "\n".join(lacking)


@pytest.mark.filterwarnings("error::bayes_llcm.ResultWarning")  # An example should show sound use.
@pytest.mark.parametrize("name", bl.__all__)
def test_the_examples_print_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner, report = (
        doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS),
        [],
    )
    for key, (thing, _) in documented(name).items():
        examples = doctest.DocTestParser().get_doctest(thing.__doc__ or "", {}, key, None, None)
        assert not any(doctest.SKIP in each.options for each in examples.examples), f"{key} skips an example."
        runner.run(examples, out=report.append)
    assert runner.tries and not runner.failures, "".join(report)
