"""Speech models exported from PyTorch, streamed, against PyTorch on the whole sequence."""

import numpy as np
import pytest

import ferrule

torch = pytest.importorskip("torch")
speech_models = pytest.importorskip("support.speech_models")
pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]

CONFORMER_PULSE = speech_models.HOP * 8 * speech_models.CHUNK


def streamed(stream, audio, piece):
    stream.reset()
    parts = []
    for start in range(0, audio.shape[-1], piece):
        stream.push({"audio": audio[..., start : start + piece]})
        parts.append(stream.pull())
    stream.flush()
    parts.append(stream.pull())
    return parts[-1] | {"y": np.concatenate([part["y"] for part in parts], stream.axes["y"])}


@pytest.mark.parametrize("pulse", [1, 16])
def test_dilated_stack(tmp_path, device, rng, pulse):
    module = speech_models.dilated_stack(tmp_path / "model.onnx")
    stream = ferrule.load(tmp_path / "model.onnx").pulse(pulse).prepare(device, strict_device=True).stream()
    assert stream.delays == {"y": 0}
    for length in (5, 2500):
        audio = rng.normal(size=(1, 1, length)).astype(np.float32)
        expected = module(torch.from_numpy(audio)).detach()
        np.testing.assert_allclose(streamed(stream, audio, 37)["y"], expected, atol=1e-4)


@pytest.mark.parametrize("chunks", [1, 2])
def test_chunked_conformer(tmp_path, device, rng, chunks):
    module = speech_models.chunked_conformer(tmp_path / "model.onnx")
    model = ferrule.load(tmp_path / "model.onnx").pulse(chunks * CONFORMER_PULSE, length="length")
    stream = model.prepare(device, strict_device=True).stream()
    assert stream.delays == {"y": speech_models.CHUNK}
    for length in (700, 2 * CONFORMER_PULSE, 61234):
        audio = rng.normal(size=(2, length)).astype(np.float32)
        expected, lengths = module(torch.from_numpy(audio), torch.tensor([length] * 2))
        found = streamed(stream, audio, 3001)
        np.testing.assert_allclose(found["y"], expected.detach(), atol=1e-3)
        np.testing.assert_array_equal(found["y_length"], lengths)
