"""Each row of the table of block formats, against the gguf package."""

import re

import gguf
import numpy as np
import pytest
from onnx import helper, numpy_helper

import ferrule
from support.harness import ROOT
from support.onnx_models import parsed

ROWS = re.findall(r'^    \{"(\w+)", ', (ROOT / "src" / "tensor" / "blocks.c").read_text(), re.MULTILINE)
# The package lacks these two. tests/nnef holds them to tract's files.
NAMES = [name for name in ROWS if name not in ("q4_0_sequential", "q8_1")]


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_every_value_is_exact(name, is_constant, rng):
    kind = gguf.GGMLQuantizationType[name.upper()]
    values, size = gguf.GGML_QUANT_SIZES[kind]
    packed = rng.integers(0, 256, (5, 3 * size), np.uint8)
    model = parsed(f"""g ({"" if is_constant else f"uint8[{packed.size}] x"}) => (y) {{
        y = DequantizePacked<format="gguf:{name}", shape=[5, {3 * values}], output_dtype=1>(x) }}""")
    model.opset_import[0].CopyFrom(helper.make_opsetid("", 29))
    if is_constant:
        model.graph.initializer.append(numpy_helper.from_array(packed.ravel(), "x"))
    found = ferrule.load(model.SerializeToString()).prepare("cpu").run({} if is_constant else {"x": packed.ravel()})
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(found["y"], gguf.dequantize(packed, kind))
