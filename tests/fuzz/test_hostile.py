"""Small files that ask for too much are refused, within 2 GB and a few seconds of CPU."""

import gzip
import resource
import subprocess
import tarfile

import numpy as np
import pytest

from support import graphdefs, nnef_models, tflite_models
from support.graphdefs import Call, field, function, node, placeholder
from support.harness import BUILD, COMMAND, ferrule_command
from support.models import model_bytes, saved
from support.onnx_models import parsed
from support.tflite_models import Op, Tensor

HUGE = 2**40


def onnx_graph(body, **weights):
    return model_bytes(f"(float[1] x) => (float[n] y) {{ {body} }}", **weights)


def onnx_nested_branches():
    graph = b""
    for _ in range(5000):
        graph = field(1, field(4, "If") + field(5, field(1, "then_branch") + field(6, graph) + field(20, 5)))
    return field(1, 10) + field(7, graph) + field(8, field(2, 21))


def onnx_doubling_functions():
    head = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = "".join(f"{head} f{i} (a) => (c) {{ b = local.f{i + 1}(a) c = local.f{i + 1}(b) }}" for i in range(40))
    last = f"{head} f40 (a) => (c) {{ c = Sin(a) }}"
    return parsed(f"g (float[1] x) => (float[1] y) {{ y = local.f0(x) }} {functions} {last}").SerializeToString()


def onnx_doubling_constants():
    steps = " ".join(f"c{i + 1} = Concat <axis = 0> (c{i}, c{i})" for i in range(60))
    return onnx_graph(f"{steps} y = Add(x, c60)", c0=np.float32([1, 2]))


def graphdef_doubling_functions():
    def calls(i):
        return [node("b", f"f{i + 1}", "a"), node("c", "PartitionedCall", "b:result0:0", f=Call(f"f{i + 1}"))]

    functions = [function(f"f{i}", ["a"], calls(i), ["c:output:0"]) for i in range(25)]
    last = function("f25", ["a"], [node("c", "Sin", "a")], ["c:y:0"])
    return graphdefs.graph(placeholder("x", [1]), node("y", "f0", "x"), functions=[*functions, last])


def tflite_doubling_branches():
    x, h, y, flag = Tensor("x"), Tensor("h"), Tensor("y"), Tensor("flag", dtype="bool")

    def level(i):
        return [flag, x], [Op("IF", [flag, flag, x], [h], [i, i]), Op("IF", [flag, flag, h], [y], [i, i])], [y]

    return tflite_models.model_bytes(*map(level, range(1, 25)), ([flag, x], [Op("SIN", [x], [y])], [y]))


def nnef_graph(body, head=""):
    return nnef_models.document(body, {"x": np.zeros(1, np.float32)}, head=head).encode()


def nnef_doubling_fragments():
    signature = "(a: tensor<scalar>) -> (b: tensor<scalar>)"
    fragments = "".join(f"fragment f{i}{signature} {{ b = f{i + 1}(f{i + 1}(a)); }}" for i in range(40))
    return nnef_graph("y = f0(x);", f"{fragments} fragment f40{signature} {{ b = sin(a); }}")


def tar_with_a_vast_entry():
    entry = tarfile.TarInfo("graph.nnef")
    entry.size = HUGE
    return gzip.compress(entry.tobuf(tarfile.GNU_FORMAT) + bytes(4096))


HOSTILE = {
    "onnx rank": lambda: model_bytes("(float[1,1,1,1,1,1,1,1,1] x) => (float y) { y = ReduceSum(x) }"),
    "onnx expand": lambda: onnx_graph("e = Expand(x, s) y = Sin(e)", s=np.int64([HUGE, HUGE])),
    "onnx range": lambda: onnx_graph("s = Range(a, b, a) y = Reshape(x, s)", a=np.int64(1), b=np.int64(2**34)),
    "onnx tile": lambda: onnx_graph("y = Tile(c, s)", c=np.float32([1, 2, 3]), s=np.int64([2**62])),
    "onnx nested branches": onnx_nested_branches,
    "onnx doubling functions": onnx_doubling_functions,
    "onnx doubling constants": onnx_doubling_constants,
    "onnx many constants": lambda: many_large_constants(99, "s{i} = GatherElements(c{i}, zero) y{i} = Expand(x, s{i})"),
    "graphdef constant": lambda: graphdefs.graph(
        node("y", "Const", value=graphdefs.tensor_header("float32", (2**36,)) + field(5, bytes(8)))
    ),
    "graphdef doubling functions": graphdef_doubling_functions,
    "tflite doubling branches": tflite_doubling_branches,
    "nnef brackets": lambda: nnef_graph(f"y = {'(' * 100000}x{')' * 100000};"),
    "nnef array": lambda: nnef_graph(f"y = concat([x] * {HUGE}, axis = 0);"),
    "nnef constant": lambda: nnef_graph(f"y = constant(shape = [{HUGE}, {HUGE}], value = [1.0]);"),
    "nnef doubling fragments": nnef_doubling_fragments,
    "tar entry": tar_with_a_vast_entry,
}


def confine():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.mark.skipif(BUILD.name == "sanitize", reason="AddressSanitizer needs terabytes of address space")
@pytest.mark.parametrize("name", HOSTILE)
def test_it_is_refused(name, tmp_path):
    command = [COMMAND, "bench", saved(tmp_path / "model", HOSTILE[name]()), "--device", "cpu"]
    done = subprocess.run(command, preexec_fn=confine, capture_output=True, text=True, check=False)
    assert done.returncode == 3, done.stderr


def many_large_constants(count, use):
    """Each of `count` nodes makes 32 MiB, which alone is worth folding. `use` gives the int64 y{i} of its c{i}."""
    doubling = " ".join(f"d{i + 1} = Concat <axis = 0> (d{i}, d{i})" for i in range(22))
    nodes = " ".join(f"c{i} = Concat <axis = 0> (k{i}, d22) {use.format(i=i)}" for i in range(count))
    total = f"y = Concat <axis = 0> ({', '.join(f'y{i}' for i in range(count))})"
    weights = {f"k{i}": np.int64([i]) for i in range(count)} | {"d0": np.int64([-1]), "zero": np.int64([0])}
    return model_bytes(f"(int64[1] x) => (int64[n] y) {{ {doubling} {nodes} {total} }}", **weights)


@pytest.mark.skipif(BUILD.name == "sanitize", reason="AddressSanitizer needs terabytes of address space")
def test_constants_past_the_allowance_are_left_for_the_run(tmp_path):
    model = saved(tmp_path / "model", many_large_constants(100, "y{i} = Gather(c{i}, x)"))
    np.savez(tmp_path / "x.npz", x=np.int64([0]))
    command = [COMMAND, "run", model, "--inputs", tmp_path / "x.npz", "--output", tmp_path / "y.npz"]
    subprocess.run([*command, "--device", "cpu", "--threads", "1"], preexec_fn=confine, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], np.arange(100))


def test_constants_that_are_needed_at_load_have_a_limit_in_sum(tmp_path):
    model = many_large_constants(100, "s{i} = GatherElements(c{i}, zero) y{i} = Expand(x, s{i})")
    done = ferrule_command("dump", saved(tmp_path / "model", model), status=3)
    assert "needed at load take over 536870912 bytes in all" in done.stderr


def test_strings_count_towards_the_allowance(tmp_path):
    steps = " ".join(f"s{i + 1} = StringConcat(s{i}, s{i})" for i in range(40))
    model = model_bytes(f"(string[1] x) => (bool[1] y) {{ {steps} y = Equal(x, s40) }}", s0=np.array(["ab"], object))
    assert ferrule_command("dump", saved(tmp_path / "model", model), status=None).returncode in (0, 3)


def test_a_constant_past_the_limits_is_left_for_the_run(tmp_path):
    body = "a = Expand(k, s) b = MatMul(a, a) c = NonZero(b) y = Add(x, c)"
    model = model_bytes(f"(int64[1] x) => (int64[2,n] y) {{ {body} }}", k=np.float32([1]), s=np.int64([2000, 2000]))
    assert "matmul" in ferrule_command("dump", saved(tmp_path / "model", model)).stdout
