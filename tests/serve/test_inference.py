"""The Open Inference Protocol, through Triton's client."""

import json

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from support import models
from support.servers import serve

pytestmark = pytest.mark.xdist_group("inference")
MIXED = """(string[n] words, int64[n] places, float16[3] table, bool[n] flags)
    => (string[n] twice, float16[n] found, bool[n] flipped) {
    twice = StringConcat(words, words) found = Gather(table, places) flipped = Not(flags) }"""
ARRAYS = {
    "words": np.array(["é😀".encode(), b""], object),
    "places": np.array([2, 0]),
    "table": np.array([0.5, -1, 3], np.float16),
    "flags": np.array([True, False]),
}


def inputs_of(arrays, is_binary):
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, is_binary)
        for name, array in arrays.items()
    ]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(models.saved(tmp_path_factory.mktemp("mixed") / "mixed.onnx", models.model_bytes(MIXED))) as running:
        yield running


def test_a_vision_model_gives_what_transformers_does(tmp_path, rng):
    import torch
    import transformers

    torch.manual_seed(0)
    model = transformers.ResNetForImageClassification(
        transformers.ResNetConfig(depths=[1, 1], hidden_sizes=[32, 64], num_labels=10)
    ).eval()
    images = rng.normal(size=(3, 3, 224, 224)).astype(np.float32)
    names = {"input_names": ["images"], "output_names": ["logits"], "dynamic_axes": {"images": {0: "batch"}}}
    torch.onnx.export(model, (torch.from_numpy(images),), tmp_path / "resnet.onnx", dynamo=False, **names)
    with serve(tmp_path / "resnet.onnx") as server, triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("resnet", "1")
        assert not client.is_model_ready("other")
        assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
        assert client.get_model_metadata("resnet")["inputs"] == [
            {"name": "images", "datatype": "FP32", "shape": [-1, 3, 224, 224]}
        ]
        for is_binary in (True, False):
            found = client.infer("resnet", inputs_of({"images": images}, is_binary)).as_numpy("logits")
            np.testing.assert_allclose(found, model(torch.from_numpy(images)).logits.detach(), atol=1e-4)


@pytest.mark.parametrize("is_binary", [True, False])
def test_strings_halves_and_bools_pass_both_ways(server, is_binary):
    outputs = [
        triton.InferRequestedOutput(name, is_binary != (name == "flipped")) for name in ("flipped", "found", "twice")
    ]
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        with pytest.raises(InferenceServerException, match="out of range"):
            client.infer("mixed", inputs_of(ARRAYS | {"places": np.array([3, 0])}, is_binary))
        result = client.infer("mixed", inputs_of(ARRAYS, is_binary), outputs=outputs, request_id="r1")
    assert result.get_response()["id"] == "r1"
    assert [each if isinstance(each, str) else each.decode() for each in result.as_numpy("twice")] == ["é😀é😀", ""]
    assert (result.as_numpy("found").tolist(), result.as_numpy("flipped").tolist()) == ([3, 0.5], [False, True])


@pytest.mark.parametrize(
    ("tensor", "tail", "words"),
    [
        ({"data": [1.5, 0]}, b"", "not all INT64"),
        ({"data": [[1], 0]}, b"", "nested unevenly"),
        ({"data": [2**70, 0]}, b"", "places"),
        ({"data": [1]}, b"", "1 values"),
        ({"data": [1, 0], "datatype": "INT"}, b"", "no datatype"),
        ({"data": [1, 0], "name": "other"}, b"", "no input 'other'"),
        ({"data": [1, 0]}, b"x", "after its tensors"),
        ({"parameters": {"binary_data_size": 16}}, bytes(15), "past the body"),
        ({"parameters": {"binary_data_size": 4}, "datatype": "BYTES"}, b"\xff" * 4, "string runs past"),
        ({"parameters": {"shared_memory_region": "x"}}, b"", "shared_memory_region"),
        ({"data": [], "shape": [2**62, 2**62, 0]}, b"", "places"),
    ],
)
def test_a_bad_tensor_is_refused_in_the_protocols_shape(server, tensor, tail, words):
    head = json.dumps({"inputs": [{"name": "places", "datatype": "INT64", "shape": [2]} | tensor]}).encode()
    status, reply = server.call("/v2/models/mixed/infer", head + tail, Inference_Header_Content_Length=str(len(head)))
    assert status == 400 and words in reply["error"]
