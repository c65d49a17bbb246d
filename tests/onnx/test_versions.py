"""What is newer than the loader is refused, and all that ONNX and ONNX Runtime define today is known to it."""

import collections

import onnx
import pytest
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import ferrule

NEWEST = {domain: versions[1] for domain, versions in onnx.defs.C.schema_version_map().items()} | {"com.microsoft": 1}


def load_node(domain, op_type, version, **attributes):
    """Without an input type, nothing is lowered yet."""
    node = helper.make_node(op_type, ["x"], ["y"], domain=domain, **attributes)
    graph = helper.make_graph([node], "g", [onnx.ValueInfoProto(name="x")], [onnx.ValueInfoProto(name="y")])
    opsets = [helper.make_opsetid(domain, version), helper.make_opsetid("unused", 99)]
    return ferrule.load(helper.make_model(graph, opset_imports=opsets).SerializeToString())


@pytest.mark.parametrize(("domain", "op_type"), [("", "Relu"), ("ai.onnx.ml", "Binarizer"), ("com.microsoft", "Gelu")])
def test_the_newest_opset_is_the_last_that_loads(domain, op_type):
    load_node(domain, op_type, NEWEST[domain])
    with pytest.raises(ferrule.UnsupportedError, match=f"opset {NEWEST[domain] + 1} of {domain or 'ai.onnx'}"):
        load_node(domain, op_type, NEWEST[domain] + 1)


def test_a_function_has_its_own_opset():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "local": 7]>
        g (float[2] x) => (float[2] y) { y = local.f <anything = 1> (x) }
        <domain: "local", opset_import: ["": 99]> f <anything> (x) => (y) { y = Relu(x) }""")
    with pytest.raises(ferrule.UnsupportedError, match="opset 99"):
        ferrule.load(model.SerializeToString())
    model.functions[0].opset_import[0].version = 21
    ferrule.load(model.SerializeToString())


@pytest.mark.parametrize("name", ["threshold", "alph", "alphas", "alpha ", ""])
def test_an_unknown_attribute_is_refused(name):
    with pytest.raises(ferrule.UnsupportedError, match=f"LeakyRelu 'y': the attribute '{name}' is unknown"):
        load_node("", "LeakyRelu", 21, **{name: 0.5})


def test_an_attribute_that_belongs_to_a_tool_is_ignored():
    load_node("", "Relu", 21, __origin="layer 3")


def test_every_attribute_of_a_supported_operator_is_known():
    defined = collections.defaultdict(set)
    for schema in [*onnx.defs.get_all_schemas_with_history(), *get_all_operator_schema()]:
        defined[schema.domain, schema.name].update(schema.attributes)
    defined["", "Upsample"] -= {"width_scale", "height_scale"}  # its experimental form, before opset 7
    unknown = []
    for (domain, op_type), names in defined.items():
        try:
            load_node(domain, op_type, 1, **dict.fromkeys(names, 1))
        except ferrule.UnsupportedError as error:
            unknown += [str(error)] * ("is unknown" in str(error))
    assert unknown == []
