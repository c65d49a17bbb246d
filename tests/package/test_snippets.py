"""The code in the README and the guides. It runs in a folder that holds model.onnx, from x f32[batch,4] to
y f32[batch,3], and x.npz and x.npy for it. A block whose fence says `needs=SOMETHING` is only parsed."""

import ast
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest

from support import models
from support.harness import BUILD, ROOT, ferrule_command

PAGES = ["README.md", *(f"docs/{name}.md" for name in ("builder", "c-api", "command-line", "moving", "python"))]
BLOCK = re.compile(r"^```(\w+)( needs=\S+)?\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:build/release/)?ferrule ([^|>\n]*)", re.MULTILINE)


def run_c(source):
    flags = ["-std=c17", "-Wall", "-Werror", f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lferrule"]
    subprocess.run(["cc", "-x", "c", "-", "-o", "snippet", *flags], input=source, text=True, check=True)
    subprocess.run(["./snippet"], check=True)


@pytest.mark.parametrize("page", [page for page in PAGES if (ROOT / page).exists()])
def test_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.saved(tmp_path / "model.onnx", models.dense())
    np.savez("x.npz", x=np.ones((2, 4)))
    np.save("x.npy", np.ones((2, 4)))
    blocks = BLOCK.findall((ROOT / page).read_text())
    assert blocks
    script = ""  # a page's Python blocks carry on from each other
    for language, needs, source in blocks:
        if language == "python":
            ast.parse(source)
            script += "" if needs else source
        elif language == "c" and not needs:
            run_c(source)
        elif language == "sh" and not needs:
            for line in COMMAND.findall(source.replace("\\\n", " ")):
                ferrule_command(*shlex.split(line, comments=True))
    subprocess.run([sys.executable, "-c", script], check=True)
