"""A file that is cut short anywhere is refused, or is a whole model still."""

import io

import numpy as np
import pytest

from support.harness import ferrule_command
from support.replay import OK, REFUSALS, replay
from support.samples import FORMATS, SEPARATOR, samples, state_sample, written


def assert_refused_or_run(target, files, folder, whole=None):
    cuts = [files | {name: files[name][:size]} for name in files if name != whole for size in range(len(files[name]))]
    uncut, *answers = replay(target, [SEPARATOR.join(cut.values()) for cut in (files, *cuts)], folder)
    assert uncut == (OK, "")
    assert [answer for answer in answers if answer[0] != OK and not (answer[0] in REFUSALS and answer[1])] == []
    assert sum(status == OK for status, _ in answers) < len(answers) / 10


@pytest.mark.parametrize("name", FORMATS)
def test_every_truncation_of_a_model(name, tmp_path):
    files = samples(tmp_path)[name]
    assert_refused_or_run(name, files, tmp_path)
    halves = {file: contents[: len(contents) // 2] for file, contents in files.items()}
    ferrule_command("dump", written(halves, tmp_path / name), status=3)


def test_every_truncation_of_a_saved_state(tmp_path):
    files = state_sample(tmp_path)
    assert_refused_or_run("state", files, tmp_path, whole="decoder.onnx")


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_every_truncation_of_an_array(save, tmp_path):
    save(stream := io.BytesIO(), np.eye(3))
    assert_refused_or_run("npy", {"arrays": stream.getvalue()}, tmp_path)
