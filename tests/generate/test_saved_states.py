"""Saving and restoring a generator."""

import struct
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from support.llama import Llama

FIRST_VERSION = Path(__file__).with_name("version1.state")  # of Llama(), after the logits of PROMPT
PROMPT = [3, 1, 4, 1, 5]


def after_prompt(plan):
    generator = plan.generator()
    generator.append(PROMPT)
    generator.logits()
    return generator


def sealed(body):
    return bytes(body) + struct.pack("<Q", zlib.crc32(body))


def test_the_first_version_is_read(plan):
    restored = plan.generator()
    restored.restore(FIRST_VERSION)
    assert restored.tokens() == PROMPT
    np.testing.assert_allclose(restored.logits(), after_prompt(plan).logits(), atol=1e-5)


def test_a_model_that_differs_in_one_weight_does_not_take_the_caches(llama, plan, tmp_path):
    after_prompt(plan).save(tmp_path / "base.state")
    proto = onnx.load(llama) if isinstance(llama, Path) else onnx.load_from_string(llama)
    table = next(tensor for tensor in proto.graph.initializer if tensor.dims[0] == 300 and len(tensor.dims) == 2)
    values = onnx.numpy_helper.to_array(table).copy()
    values[PROMPT[1], 5] += 3
    table.CopyFrom(onnx.numpy_helper.from_array(values, table.name))
    tuned = ferrule.load(proto.SerializeToString()).decoder(32).prepare("cpu")
    restored, expected = tuned.generator(), after_prompt(tuned).logits()
    restored.restore(tmp_path / "base.state")
    assert np.abs(expected - after_prompt(plan).logits()).max() > 1e-3
    np.testing.assert_allclose(restored.logits(), expected, atol=1e-5)


def test_the_caches_are_used_and_not_made_again(plan, tmp_path):
    after_prompt(plan).save(tmp_path / "whole.state")
    body = bytearray((tmp_path / "whole.state").read_bytes()[:-8])
    body[-256:] = bytes(256)
    (tmp_path / "edited.state").write_bytes(sealed(body))
    generator = plan.generator()
    generator.restore(tmp_path / "edited.state")
    assert np.abs(generator.logits() - after_prompt(plan).logits()).max() > 1e-3


def test_a_batch_moves_between_devices_and_precisions(llama, plan, quick_device, tmp_path):
    other = ferrule.load(llama).decoder(32).prepare(quick_device, precision="f16")
    first, second = plan.generator(2), other.generator(2)
    first.append(PROMPT)
    first.append([9], row=1)
    first.generate(3)
    first.append([7, 7], row=1)
    first.save(tmp_path / "batch.state")
    second.restore(tmp_path / "batch.state")
    expected = first.logits()
    np.testing.assert_allclose(second.clone().logits(), expected, atol=2e-2)
    second.save(tmp_path / "batch.state")
    first.restore(tmp_path / "batch.state")
    np.testing.assert_allclose(first.logits(), expected, atol=2e-2)


def test_a_refused_file_changes_nothing(plan, tmp_path):
    good, path = FIRST_VERSION.read_bytes(), tmp_path / "bad.state"
    files = [good[:size] for size in range(0, len(good), 97)] + [good + bytes(8), sealed(good), sealed(good[:-16])]
    files += [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(0, len(good), 53)]
    # With a sound checksum, each word of the header, the tokens and the first cache's description.
    words = [*range(0, 60, 4), 64, 68, 72]
    files += [sealed(good[:at] + struct.pack("<I", n) + good[at + 4 : -8]) for at in words for n in (301, 2**32 - 1)]
    generator = plan.generator()
    generator.append([8, 9])
    before = generator.logits()
    for contents in files:
        path.write_bytes(contents)
        with pytest.raises(ferrule.Error, match=r"cannot restore .*bad\.state"):
            generator.restore(path)
    generator.truncate(1)
    generator.append([9])
    np.testing.assert_allclose(generator.logits(), before, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "context", "batch", "message"),
    [(Llama(seed=1), 64, 1, "another model"), (Llama(), 4, 1, "the context is 4"), (Llama(), 64, 2, "the batch is 2")],
)
def test_a_state_that_does_not_fit_is_refused(model, context, batch, message, tmp_path):
    plan = ferrule.load(model.save(tmp_path / "model.onnx")).decoder(context).prepare("cpu")
    with pytest.raises(ferrule.Error, match=message):
        plan.generator(batch).restore(FIRST_VERSION)


def test_a_failed_save_leaves_no_file(plan, tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(ferrule.FileError):
        after_prompt(plan).save(tmp_path / "folder")
    assert [path.name for path in tmp_path.rglob("*")] == ["folder"]
