"""Operators of the program's own."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._errors import ArgumentError
from ._options import encode_options
from ._values import handle_of, value_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ._native import BuilderHandle, TensorHandle, ValueHandle


class Value:
    """A tensor of the graph that a `Builder` is adding to.

    Attributes:
        type: Its element type, such as "f32".
        shape: Its extents: numbers, and symbols or expressions such as "2*S".
    """

    def __init__(self, builder: BuilderHandle, handle: ValueHandle | None) -> None:
        if handle is None:
            raise ArgumentError("the builder has failed")  # and keeps its own, first message
        self._builder, self._handle = builder, handle
        self.type, extents = _native.builder_describe(builder, handle)
        self.shape = tuple(int(extent) if extent.isdecimal() else extent for extent in extents)


class Builder:
    """Adds the core ops that a custom operator is made of. docs/builder.md lists them."""

    def __init__(self, handle: BuilderHandle) -> None:
        self._handle = handle

    def constant(self, array: ArrayLike, type: str | None = None) -> Value:
        """A constant, cast to `type` if that is given."""
        return Value(self._handle, _native.builder_constant(self._handle, handle_of(np.asarray(array), type, 0)))

    def op(self, name: str, /, *inputs: Value | None, **attributes: object) -> Value:
        """Adds a node, and returns its first result."""
        texts = {key: _attribute_text(value) for key, value in attributes.items()}
        return Value(self._handle, _native.builder_op(self._handle, name, encode_options(**texts), self._own(inputs)))

    def result(self, index: int) -> Value:
        """Any result of the node that was added last."""
        return Value(self._handle, _native.builder_result(self._handle, index))

    def _own(self, values: Sequence[Value | None]) -> tuple[ValueHandle | None, ...]:
        if not all(value is None or (isinstance(value, Value) and value._builder is self._handle) for value in values):
            raise ArgumentError("a node's inputs and an operator's outputs must be values of this builder")
        return tuple(value._handle if value else None for value in values)


def _attribute_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(str, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def _attribute(handle: TensorHandle) -> Any:
    value = value_of(handle)
    return value.tolist() if value.ndim <= 1 else value


def _calling(function: Callable[..., Any], shapes: Callable[..., Any] | None) -> Callable[..., list[Value]]:
    """Composes an operator of one node, which calls the function."""
    calls: dict[bytes, Callable[..., Any]] = {}  # a graph holds their addresses, so they are never dropped

    def compose(builder: Builder, /, *inputs: Value, **attributes: Any) -> list[Value]:
        declared = shapes(*inputs, **attributes) if shapes else inputs[0]
        listed = declared if isinstance(declared, list) else [declared]
        facts = [(fact.type, fact.shape) if isinstance(fact, Value) else fact for fact in listed]
        types = [type_name for type_name, _ in facts]

        def call(*handles: TensorHandle | None) -> tuple[TensorHandle, ...]:
            results = function(*(None if handle is None else value_of(handle) for handle in handles), **attributes)
            return tuple(handle_of(y, type_name, 0) for y, type_name in zip(_listed(results), types, strict=True))

        texts = tuple((name, _attribute_text([-1 if n is None else n for n in shape])) for name, shape in facts)
        kept = calls.setdefault(pickle.dumps((attributes, types)), call)
        _native.builder_host(builder._handle, kept, builder._own(inputs), texts)
        return [builder.result(index) for index in range(len(facts))]

    return compose


def register_operator(
    name: str,
    function: Callable[..., Any] | None = None,
    *,
    shapes: Callable[..., Any] | None = None,
    compose: Callable[..., Any] | None = None,
) -> None:
    """Defines an operator for the models that this process loads from now on. Give `function` or `compose`.

    Each callable gets the node's inputs, None for an absent one, and then its attributes as keywords.

    Args:
        name: ONNX's "domain.Op", TensorFlow's op, or TFLite's custom code.
        function: From NumPy arrays to an array, or to a tuple of them. It runs on the host.
        shapes: From `Value`s to the function's result: a `Value` that it is like, a pair such as `("f32", [n, 4])`
            with None for an extent that depends on the data, or a list of those. By default it is like the first input.
        compose: From a `Builder` and `Value`s to a `Value`, or to a tuple of them. These fuse and run on any device.
    """
    if (function is None) == (compose is None) or (shapes and compose):
        raise ArgumentError("give either a function, with its shapes, or compose")
    build = _calling(function, shapes) if function else compose
    assert build

    def lower(handle: BuilderHandle, given: tuple[ValueHandle | None, ...]) -> None:
        builder, inputs = Builder(handle), (None if value is None else Value(handle, value) for value in given)
        attributes = {key: _attribute(value) for key, value in _native.builder_attributes(handle)}
        for output in builder._own(_listed(build(builder, *inputs, **attributes))):
            _native.builder_output(handle, output)

    _native.register_operator(name, lower)
