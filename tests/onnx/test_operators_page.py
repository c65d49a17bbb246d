"""docs/operators.md says what the loader does."""

import re
import subprocess
import sys

import onnx

from support.harness import ROOT


def test_the_tables_are_current():
    subprocess.run([sys.executable, ROOT / "tools" / "operators_page.py", "--check"], check=True)


def test_the_page_names_every_standard_operator():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "operators.md").read_text()))
    assert {schema.name for schema in onnx.defs.get_all_schemas()} - words == set()
