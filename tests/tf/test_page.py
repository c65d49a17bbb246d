"""docs/tensorflow.md lists the operators that the loaders have."""

import re

from support.harness import ROOT

FORMATS = ROOT / "src" / "formats"


def names_in(pattern, paths):
    return {name for path in paths for name in re.findall(pattern, path.read_text())}


def operators():
    shared = names_in(r'TF_OP\("(\w+)"', FORMATS.glob("tf_ops/*.c"))
    own = names_in(r'TF_OP\("([A-Z0-9_]+)"', FORMATS.glob("tflite/operators/*.c"))
    borrowed = names_in(r'BUILTIN\(\d+, "(\w+)", "(\w+)"', [FORMATS / "tflite" / "builtins.c"])
    assert {lowering for _, lowering in borrowed} <= shared
    return shared, own | {name for name, _ in borrowed}


def test_the_lists_are_current():
    lists = re.findall(r"^> (?:.+\n)+", (ROOT / "docs" / "tensorflow.md").read_text(), re.MULTILINE)
    assert tuple(set(re.findall(r"\w+", names)) for names in lists) == operators()
