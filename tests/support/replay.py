"""Feeding inputs to a fuzz target, in the build under test."""

import re
import subprocess

from support.harness import BUILD

OK, INVALID_ARGUMENT, FILE_ERROR, INVALID_MODEL, UNSUPPORTED, INVALID_INPUT, LIMIT_EXCEEDED, OUT_OF_MEMORY = range(8)
REFUSALS = range(FILE_ERROR, LIMIT_EXCEEDED + 1)  # for which the command's exit status is 3


def replay(target, inputs, folder):
    """Loads, prepares and runs each input in one process, and gives each one's status and message."""
    for number, contents in enumerate(inputs):
        (folder / str(number)).write_bytes(contents)
    command = [BUILD / "tests" / "fuzz_replay", target, *map(str, range(len(inputs)))]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    answers = [
        (int(status), text.decode(errors="replace")) for status, text in re.findall(rb"(\d+) (.*)\n", done.stdout)
    ]
    assert done.returncode == 0, f"input {len(answers)} ended the process\n{done.stderr.decode(errors='replace')}"
    return answers
