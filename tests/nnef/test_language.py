"""NNEF's grammar, fragments and expressions, and what a bad document is told."""

import numpy as np
import pytest

import ferrule
from support.nnef_models import TRACT, document, load, run

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1 + 2 * 3 ^ 2 - -4", 23),
        ("7 / 2 + -7 / 2 + 7.0 / 2.0", 3.5),
        ("1.5e1 + 2.E-1", 15.2),
        ("1 if 2 > 3 || !(1 == 1) else 2 if true && 'a' < 'b' else 3", 2),
        ('length_of([1, 2] * 3 + [4]) + length_of(\'ab\' + "c\\"")', 11),
        ("[10, 20, 30, 40][1:][:2][1] + (5, 6)[0]", 35),
        ("[for i in range_of([0] * 5), j in [5, 4, 3, 2, 1] if i != 1 yield i * j][2]", 6),
        ("integer((1, [2]) in [(1, [3]), (1, [2])]) + integer(2.9) + integer('40')", 43),
        ("scalar(string(12)[1]) + scalar(logical(''))", 2),
        ("shape_of(x)[1]", 3),
    ],
)
def test_constant_expressions(expression: str, expected: float) -> None:
    np.testing.assert_allclose(run(f"y = x * 0.0 + scalar({expression});", x=X), np.full_like(X, expected), 1e-6)


def test_fragments_with_defaults_tuples_and_recursion() -> None:
    head = """extension KHR_enable_fragment_definitions, KHR_enable_operator_expressions;
    fragment declared_only<? = scalar>(a: tensor<?>[], b: (integer, string)[] = []) -> (c: tensor<>);
    fragment power(x: tensor<scalar>, n: integer = 3) -> (y: tensor<scalar>) {
        y = x * power(x, n = n - 1) if n > 1 else x;  # a comment
    }
    fragment both(x: tensor<scalar>, shift: tensor<scalar>= 1.0) -> (up: tensor<scalar>, down: tensor<scalar>) {
        up, down = (x + shift, -x);
    }"""
    y = run("a, b = both(power(x)); [c, (d, e)] = [a, (b, x)]; y = c + d * e;", head, x=X)
    np.testing.assert_allclose(y, X**3 + 1 - X**4)


def test_broadcasting_starts_at_the_first_axis() -> None:
    row = np.float32([10, 20])
    np.testing.assert_array_equal(run("y = x + row;", x=X, row=row), X + row[:, None])


def test_arrays_are_tensors_to_tract() -> None:
    np.testing.assert_array_equal(run("y = x * ([1.0] + [2.0]);", TRACT, x=X), X * 3)


def test_ports_follow_the_graph_and_may_be_quoted() -> None:
    model = load("""\ufeffversion 1.0;\r\ngraph g(b, i"a/0:x") -> (y) {\r\n i"a/0:x" = external(shape = [2]);
        b = external<integer>(shape = []); y = i"a/0:x"; y = y * 2.0; }""")
    assert [(port.name, port.type, port.shape) for port in model.inputs] == [("b", "i64", ()), ("a/0:x", "f32", (2,))]


def test_symbols_and_assertions() -> None:
    model = load(f"""version 1.0; {TRACT} extension tract_symbol S; extension tract_assert S<=4;
        extension tract_assert decode: S==1; extension someone_elses thing;
        graph g(x) -> (y) {{ x = tract_core_external(shape = [2*S], datum_type = "F32");
        y = reshape(x, shape = [S, -1]); }}""")
    plan = model.prepare("cpu")
    assert plan.run({"x": np.zeros(6)})["y"].shape == (3, 2)
    assert model.prepare("cpu", symbols={"S": 2}).run({"x": np.zeros(4)})["y"].shape == (2, 2)
    with pytest.raises(ferrule.InputError, match="S<=4"):
        plan.run({"x": np.zeros(10)})


def test_select_and_feed_prune_what_is_not_needed() -> None:
    text = document("a = x + 1.0; b = a * 2.0; y = unheard_of(b, z);", {"x": X, "z": X})
    model = load(text, select=["b"])
    assert [port.name for port in model.inputs] == ["x"]
    np.testing.assert_array_equal(model.prepare("cpu").run({"x": X})["b"], (X + 1) * 2)
    np.testing.assert_array_equal(load(text, select=["b"], feed=["a"]).prepare("cpu").run({"a": X})["b"], X * 2)
    with pytest.raises(ferrule.InputError, match="no tensor named 'c'"):
        load(text, select=["c"])


def test_properties() -> None:
    head = f"""{TRACT} fragment tract_core_properties() -> (p: (string, tensor<scalar>)[]) {{
        p = [("who", "it's me"), ("delay", tract_core_cast([3, 4], to = "i64"))]; }}"""
    properties = load(document("y = x;", {"x": X}, head=head)).properties
    assert {name: np.asarray(value).tolist() for name, value in properties.items()} == {
        "who": "it's me",
        "delay": [3, 4],
    }


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("y = add(x 1.0);", ferrule.ModelError, r"graph.nnef:6:11: expected ',' or '\)', but found '1.0'"),
        ("y = x\n  z = x;", ferrule.ModelError, "graph.nnef:7:3: expected ';'"),
        ("y = 'open;", ferrule.ModelError, "graph.nnef:6:5: a string has no closing quote"),
        ("x + 1 = x;", ferrule.ModelError, "6:1: expected names to assign to"),
        ("y = x + 99999999999999999999;", ferrule.ModelError, "6:9: an integer does not fit"),
        ("y = x + w;", ferrule.ModelError, "6:9: 'w' is not defined"),
        ("y = concat([x, x]);", ferrule.ModelError, "6:5: concat: argument 'axis' is missing"),
        ("y = concat([x, x], axis = 'a');", ferrule.ModelError, "argument 'axis': expected an integer, not a string"),
        ("y = matmul(x, x);", ferrule.ModelError, r"6:5: matmul: .*f32\[2,3\]"),
        ("y, z = relu(x);", ferrule.ModelError, "1 values are assigned to 2 names"),
        ("y = [[1.0], [2.0, 3.0]];", ferrule.ModelError, "must have one length"),
        ("y = external(shape = [1]);", ferrule.ModelError, "only the graph's parameters are external"),
        ("y = variable(label = 'w', shape = [1]);", ferrule.ModelError, "no file 'w.dat'"),
        ("y = relu(x, leak = 0.1);", ferrule.UnsupportedError, "argument 'leak' is not supported"),
        ("z = frob(x); y = nicate(frob(z));", ferrule.UnsupportedError, "not supported: frob, nicate$"),
        (f"y = {'(' * 100}x{')' * 100};", ferrule.LimitError, "nested more than 64 deep"),
        (f"y = x{' + x' * 1000};", ferrule.LimitError, "nested more than 400 deep"),
        ("y = concat([x] * 4000000000, axis = 0);", ferrule.LimitError, "steps"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_statements(body: str, error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        load(document(body, {"x": X}))


@pytest.mark.parametrize(
    ("head", "error", "message"),
    [
        ("fragment f(n: integer) -> (y: integer) { y = f(n); }", ferrule.LimitError, "fragments are nested"),
        (
            "fragment f(n: integer) -> (y: integer) { y = f(n - 1) + f(n - 1) if n else 1; }",
            ferrule.LimitError,
            "steps",
        ),
        ("extension tract_registry tract_unheard_of;", ferrule.UnsupportedError, "tract_unheard_of"),
        ("extension ferrule_version 2;", ferrule.UnsupportedError, "a later Ferrule"),
    ],
)
def test_bad_headers(head: str, error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        load(document("y = x * f(50);", {"x": X}, head=head))
