"""Who may touch a private name. `.importlinter` holds the direction of imports."""

import ast
import re
import subprocess
import sys
from collections import defaultdict

import pytest

PRIVATE = re.compile(r"_[a-z]\w*", re.IGNORECASE)
OF_NAMED_TUPLES = {"_asdict", "_fields", "_make", "_replace"}  # Public, despite their look.


def defined(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.arg(arg=name):
                yield name
            case ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name, ctx=ast.Store()):
                yield name


def used(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)) | ast.alias(name=name):
                yield name, node.lineno
            case ast.Call(func=ast.Name(id="getattr" | "setattr"), args=[_, ast.Constant(value=str(name)), *_]):
                yield name, node.lineno


@pytest.fixture(scope="module")
def foreign_uses(project):
    """Each use of a private name that the user's own package does not define, with the packages that do.

    A module at the top, such as stack.py, is a package of its own.
    """
    root, owners, uses = project / "bayes_llcm", defaultdict(set), []
    paths = [path.relative_to(root) for path in sorted(root.rglob("*.py"))]
    allowed = OF_NAMED_TUPLES
    for path in paths:
        tree = ast.parse((root / path).read_bytes())
        for name in defined(tree):
            owners[name].add(path.parts[0])
        uses += [(path, line, name) for name, line in used(tree) if PRIVATE.fullmatch(name) and name not in allowed]
    return {
        f"{path.as_posix()}:{line} {name}": owners[name]
        for path, line, name in uses
        if path.parts[0] not in owners[name]
    }


def test_no_package_reads_anothers_underscore_attributes(foreign_uses):
    assert [use for use, owners in foreign_uses.items() if owners] == []


def test_other_libraries_private_names_are_used_in_one_file(foreign_uses):
    assert {use.partition(":")[0] for use, owners in foreign_uses.items() if not owners} == {
        "_common/torch_internals.py"
    }


CORE = ["arviz", "backbones", "decisions", "inference", "inputs", "members", "methods", "metrics", "storage"]


def test_the_core_has_no_word_for_a_photo_a_dive_a_table_or_a_flag(project):
    root = project / "bayes_llcm"
    files = [*root.glob("*.py"), *(path for folder in CORE for path in (root / folder).rglob("*.py"))]
    words = re.compile(r"\b(?:[Pp]hotos?|dives?|tables?)\b| --[a-z]{2}")
    assert {path.name: found for path in files if (found := words.findall(path.read_text("utf-8")))} == {}


def test_an_llcm_on_arrays_loads_little_of_the_package_and_neither_pandas_nor_pillow():
    program = """
import sys, numpy as np, bayes_llcm as bl
x, y = np.random.randn(30, 4), np.arange(30) % 3
stack = bl.PosteriorPredictive(bl.LLCM(members=5, epochs=1).fit(x, y))(x)
bl.evaluate(stack, y), bl.k_sigma(stack)
ours = [module.__file__ for name, module in sys.modules.items() if name.startswith("bayes_llcm")]
print(sum(len(open(file, "rb").readlines()) for file in ours), *{"pandas", "PIL"} & sys.modules.keys())
"""
    lines, *others = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert (int(lines) <= 4340, others) == (True, []), lines
