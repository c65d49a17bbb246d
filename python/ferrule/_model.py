"""Loading a model."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from . import _hub, _native
from ._errors import ArgumentError, FileError
from ._options import encode_options
from ._plan import Plan
from ._ports import Port
from ._source_files import SourceFiles
from ._values import input_handles, value_of

_Quantization = Literal["int8", "fp8", "q4_k_m", "q6_k", "q8_0", "q4_0", "q4_0_int8"]
_Step = tuple[Any, ...]  # the name of a native function from a model to a model, and its other arguments


class Model:
    """A network as its file describes it. `load` makes one.

    It pickles as its absolute path, or as the bytes that it was loaded from; after `calibrate`, as its weights.

    Attributes:
        inputs: What it takes.
        outputs: What it gives.
        calibration: After `calibrate`, the "outputs" with their error on the samples, and its "causes"; else None.
    """

    calibration: dict[str, Any] | None = None

    def __init__(self, source: str | bytes, options: tuple[bytes, ...], steps: tuple[_Step, ...] = ()) -> None:
        self._source, self._options = source, options
        self._steps: tuple[_Step, ...] = ()
        self._handle = _native.load(os.fsencode(source), isinstance(source, str), options)
        self._files = SourceFiles(_native.model_files(self._handle))
        self._take(steps)

    def _take(self, steps: tuple[_Step, ...]) -> None:
        for name, *arguments in steps:
            self._handle = getattr(_native, name)(self._handle, *arguments)
        self._steps += steps
        self.inputs, self.outputs = (tuple(Port(*row) for row in rows) for rows in _native.model_ports(self._handle))

    def prepare(
        self,
        device: str = "auto",
        *,
        threads: int | None = None,
        precision: Literal["f32", "tf32", "f16", "bf16"] | None = None,
        quantize: _Quantization | None = None,
        keep_f32: Iterable[str] = (),
        padding: Literal["auto", "skip", "compute"] | None = None,
        strict_device: bool = False,
        symbols: Mapping[str, int] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        progress: Callable[[str, float], object] | None = None,
        **options: object,
    ) -> Plan:
        """Optimises the model, packs its weights and compiles its kernels. The plan takes inputs of any shape.

        Args:
            device: "cpu", "cuda", "cuda:1", "metal", "opencl" or "reference"; "auto" is a GPU if there is one.
            threads: On the CPU. By default, as many as the process may use.
            precision: What to compute in; by default as saved. Inputs and outputs keep their types.
            quantize: Round float matrices. "int8" and "fp8" round the other operand of products too, and on a CPU so do
                the block formats but "q4_0".
            keep_f32: Nodes to leave out of `precision`, int8 and fp8.
            padding: Of a masked batch. "auto" leaves it out on a CPU or CUDA, where no result changes; "skip" on any
                device, with zeros in its place in the outputs.
            strict_device: Refuse to leave any node but shape arithmetic on the host.
            symbols: Values to fix symbolic extents at, such as `{"batch": 1}`.
            shapes: Likely shapes of inputs, to choose kernels for.
            progress: Is told a stage, "rounding" or "loading", and how much of it is done; from any thread.
            options: Any other option of `fr_plan_new`, such as `memory_limit=2**30` or `tune=False`.
        """
        named = {"device": device, "threads": threads, "precision": precision, "strict_device": strict_device}
        named["padding"] = padding
        return Plan(
            self, _plan_options(symbols, shapes, quantize=quantize, keep_f32=keep_f32, **named, **options), progress
        )

    def calibrate(
        self, samples: Mapping[str, Any], *, keep_f32: Iterable[str] = (), threads: int | None = None
    ) -> Model:
        """The model with its products and convolutions in int8, at the ranges that samples of its inputs show.

        Args:
            samples: By input, along the first axis.
            keep_f32: Layers to leave in float.
            threads: Of the CPU, which runs the samples.
        """
        handles = input_handles(samples, self.inputs, 0)
        in_order = tuple(handles.get(port.name) for port in self.inputs)
        made = self._after()
        made._handle, report = _native.calibrate(
            self._handle, in_order, encode_options(keep_f32=keep_f32, threads=threads)
        )
        made.calibration = json.loads(report)
        made._take(())
        return made

    def pulse(
        self,
        frames: int,
        *,
        symbol: str | None = None,
        length: str | None = None,
        symbols: Mapping[str, int] | None = None,
    ) -> Model:
        """The model in a form that takes a few frames a run and repeats no work. `Plan.stream` drives its plan.

        Args:
            frames: Of the first input that has a time axis, in each run.
            symbol: The time symbol; by default the inputs' one symbol other than the batch.
            length: An input that holds the sequence's length. The pulsed model drops it.
            symbols: Values to fix other symbolic extents at.
        """
        return self._after("pulse", frames, encode_options(symbol=symbol, length=length, set=symbols))

    def decoder(self, context: int | None = None, *, symbols: Mapping[str, int] | None = None) -> Model:
        """A language model in a form that keeps its keys and values in place. `Plan.generator` drives its plan.

        Args:
            context: The most tokens in a sequence; by default 4096, or the model's limit if that is less.
            symbols: Values to fix symbolic extents at.
        """
        return self._after("decoder", encode_options(context=context, set=symbols))

    def _loaded(self) -> Model:
        """Before any `pulse` or `decoder`, which keep none of a checkpoint's metadata."""
        return Model(self._source, self._options) if self._steps else self

    def _after(self, *step: object) -> Model:
        made = Model.__new__(Model)  # from the loaded model, since its file may have changed
        vars(made).update(vars(self))
        made._take((step,) if step else ())
        return made

    @property
    def properties(self) -> dict[str, Any]:
        """What the file says of itself, such as ONNX's or GGUF's metadata: strings, numbers and arrays by name."""
        names = value_of(_native.property_names(self._handle))
        values = (value_of(_native.model_property(self._handle, os.fsencode(name))) for name in names)
        return {name: value.item() if value.ndim == 0 else value for name, value in zip(names, values, strict=True)}

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        precision: Literal["f32", "f16", "bf16"] | None = None,
        quantize: _Quantization | None = None,
        keep_f32: Iterable[str] = (),
        symbols: Mapping[str, int] | None = None,
        **options: object,
    ) -> None:
        """Saves the model as NNEF. The file appears whole or not at all, and the same model gives the same bytes.

        Args:
            path: Ends in ".tgz" or ".tar" for an archive, or in ".nnef" for a folder. Weights that are not compressed
                are mapped when the model is loaded.
            precision: What to store the weights in and compute in. Inputs and outputs keep their types.
            quantize: Round float matrices. "int8" and "fp8" round the other operand of products too, and on a CPU so do
                the block formats but "q4_0".
            keep_f32: Nodes to leave out of `precision`, int8 and fp8.
            symbols: Values to fix symbolic extents at, such as `{"batch": 1}`.
            options: Any other option of `fr_model_save`.
        """
        encoded = _plan_options(symbols, precision=precision, quantize=quantize, keep_f32=keep_f32, **options)
        _native.save(self._handle, os.fsencode(path), encoded)

    def outline(self, device: str = "auto", **options: Any) -> dict[str, Any]:
        """What `prepare` would make with these arguments, as `ferrule dump --json` prints it. Compiles nothing."""
        return dict(json.loads(_native.report_outline(self._handle, _plan_options(device=device, **options))))

    def __reduce__(self) -> tuple[Any, ...]:
        if self.calibration:
            with tempfile.TemporaryDirectory() as folder:
                self.save(path := Path(folder, "model.nnef.tar"))
                return load, (path.read_bytes(),)
        return Model, (self._source, self._options, self._steps), self._files.digests()

    def __setstate__(self, digests: list[bytes]) -> None:
        if digests != self._files.digests():
            raise FileError(f"{self._source!r} is no longer the model that was pickled")

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        return f"<ferrule.Model ({inputs}) -> ({outputs})>"


def _plan_options(symbols: object = None, shapes: object = None, **options: object) -> tuple[bytes, ...]:
    return encode_options(set=symbols, shape=shapes) + encode_options(**options)


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    select: Iterable[str] = (),
    feed: Iterable[str] = (),
    declare: Mapping[str, Sequence[int | str | None]] | None = None,
    signature: str | None = None,
) -> Model:
    """Loads a model, whose format is known by its contents.

    Args:
        source: The path of a file or folder; a file's contents; or "hf:OWNER/NAME[/FILE]", from Hugging Face.
        select: Tensors to give as the outputs, in place of the file's.
        feed: Inner tensors to take as inputs.
        declare: Shapes for inputs, in place of the file's, such as `{"x": ["batch", 3, "h", "w"]}`.
        signature: The entry point, where the file has several.
    """
    shapes = {name: ["?" if n is None else n for n in shape] for name, shape in (declare or {}).items()}
    options = encode_options(select=select, feed=feed, declare=shapes, signature=signature)
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(bytes(source), options)
    if isinstance(source, str) and source.startswith(_hub.PREFIX):
        source = _hub.fetch(source)
    path = os.path.join(os.getcwd(), source)
    if "\0" in path:
        raise ArgumentError("the path holds a null character")
    return Model(path, options)


def devices() -> dict[str, list[dict[str, Any]]]:
    """The devices that were "found", and those "missing" with the reason, as `ferrule devices --json` prints them."""
    return dict(json.loads(_native.report_devices()))
