"""The Open Inference Protocol over HTTP, with Triton's extension for binary tensors."""

from __future__ import annotations

import asyncio
import math
from concurrent.futures import Executor
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from .._native import version
from .._plan import Plan
from .._ports import Port
from .._types import dtype_of, type_of
from .protocol import Refusal, check_model, dumps, json_response, parse

_JSON_LENGTH = "Inference-Header-Content-Length"
_DATATYPES = {
    "bool": "BOOL",
    "string": "BYTES",
    "bf16": "BF16",
    **{f"f{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    **{f"{kind[0]}{bits}": f"{kind.upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
_TYPES = {theirs: ours for ours, theirs in _DATATYPES.items()}
_JSON_KINDS: dict[str, set[type]] = {"string": {str}, "bool": {bool}}
_Size = Annotated[int, Field(ge=0, lt=2**63)]


class _Parameters(BaseModel):
    binary_data_size: _Size | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    classification: None = None
    shared_memory_region: None = None


class _Input(BaseModel):
    name: str
    shape: Annotated[list[_Size], Field(max_length=8)]
    datatype: str
    parameters: _Parameters = _Parameters()
    data: list[Any] | None = None


class _Output(BaseModel):
    name: str
    parameters: _Parameters = _Parameters()


class _Inference(BaseModel):
    id: str | None = None
    parameters: _Parameters = _Parameters()
    inputs: list[_Input]
    outputs: list[_Output] | None = None


def _split_strings(raw: memoryview) -> list[bytes]:
    strings = []
    while raw:
        end = 4 + int.from_bytes(raw[:4], "little")
        if end > len(raw):
            raise ValueError("a string runs past the tensor's bytes")
        strings.append(bytes(raw[4:end]))
        raw = raw[end:]
    return strings


def _from_json(data: list[Any], type_name: str) -> NDArray[Any]:
    """Each value is checked as it was written: NumPy would take "1" or 1.5 for an integer."""
    given = np.array(data, object)
    kinds = _JSON_KINDS.get(type_name, {int} if type_name[0] in "iu" else {int, float})
    if not set(map(type, given.flat)) <= kinds:
        raise ValueError(f"its data are not all {_DATATYPES[type_name]}, or are nested unevenly")
    return given if type_name == "string" else np.array(given.tolist(), dtype_of(type_name))


def _read_tensor(tensor: _Input, raw: memoryview | None) -> NDArray[Any]:
    type_name = _TYPES.get(tensor.datatype)
    try:
        if type_name is None:
            raise ValueError(f"there is no datatype {tensor.datatype!r}")
        if (raw is None) == (tensor.data is None):
            raise ValueError("it needs either data or binary_data_size")
        if raw is None:
            array = _from_json(tensor.data or [], type_name)
        elif type_name == "string":
            array = np.array(_split_strings(raw), object)
        else:
            array = (
                np.frombuffer(raw, np.uint8) != 0 if type_name == "bool" else np.frombuffer(raw, dtype_of(type_name))
            )
        if array.size != math.prod(tensor.shape):
            raise ValueError(f"its shape is {tensor.shape}, but it has {array.size} values")
        return np.require(array.reshape(tensor.shape), requirements="A")
    except (ValueError, OverflowError, RuntimeError) as error:
        raise Refusal(400, f"input '{tensor.name}': {error}") from None


def _write_tensor(name: str, array: NDArray[Any], is_binary: bool) -> tuple[dict[str, Any], bytes]:
    is_text = array.dtype == object
    datatype = _DATATYPES.get("string" if is_text else type_of(array.dtype))
    if datatype is None:
        array, datatype = array.astype(np.float32), "FP32"
    head = {"name": name, "datatype": datatype, "shape": list(array.shape)}
    if not is_binary:
        return head | {"data": (array.astype(np.float32) if datatype == "BF16" else array).ravel().tolist()}, b""
    strings = (text.encode(errors="surrogateescape") for text in array.flat) if is_text else None
    raw = b"".join(len(each).to_bytes(4, "little") + each for each in strings) if strings else array.tobytes()
    return head | {"parameters": {"binary_data_size": len(raw)}}, raw


def _is_tensor(port: Port) -> bool:
    return port.type not in ("sequence", "optional", "map")


def _describe(ports: tuple[Port, ...]) -> list[dict[str, Any]]:
    return [
        {
            "name": port.name,
            "datatype": _DATATYPES.get(port.type or "", "FP32"),
            "shape": [-1] if port.shape is None else [n if isinstance(n, int) else -1 for n in port.shape],
        }
        for port in filter(_is_tensor, ports)
    ]


class Inference:
    def __init__(self, names: tuple[str, ...], plan: Plan, runner: Executor) -> None:
        self._names, self._plan, self._runner = names, plan, runner
        self.routes = [
            Route("/v2", self.server_metadata),
            Route("/v2/repository/index", self.repository, methods=["POST"]),
            *(
                Route(f"/v2/models/{{name}}{revision}{tail}", endpoint, methods=[method])
                for revision in ("", "/versions/1")
                for tail, endpoint, method in (
                    ("", self.model_metadata, "GET"),
                    ("/ready", self.model_ready, "GET"),
                    ("/infer", self.infer, "POST"),
                )
            ),
        ]

    async def server_metadata(self, request: Request) -> Response:
        return json_response({"name": "ferrule", "version": version, "extensions": ["binary_tensor_data"]})

    async def repository(self, request: Request) -> Response:
        return json_response([{"name": self._names[0], "version": "1", "state": "READY"}])

    async def model_metadata(self, request: Request) -> Response:
        check_model(request.path_params["name"], self._names)
        ports = {"inputs": _describe(self._plan.inputs), "outputs": _describe(self._plan.outputs)}
        return json_response({"name": self._names[0], "versions": ["1"], "platform": "ferrule", **ports})

    async def model_ready(self, request: Request) -> Response:
        check_model(request.path_params["name"], self._names)
        return json_response({"name": self._names[0], "ready": True})

    async def infer(self, request: Request) -> Response:
        check_model(request.path_params["name"], self._names)
        body, inputs = await asyncio.to_thread(self._read, request.state.body, request.headers.get(_JSON_LENGTH))
        outputs = await asyncio.get_running_loop().run_in_executor(self._runner, self._plan.run, inputs)
        return await asyncio.to_thread(self._write, body, outputs)

    def _read(self, whole: bytes, json_length: str | None) -> tuple[_Inference, dict[str, NDArray[Any]]]:
        if json_length is not None and not (json_length.isdecimal() and float(json_length) <= len(whole)):
            raise Refusal(400, f"{_JSON_LENGTH} must be a length within the body")
        at = len(whole) if json_length is None else int(float(json_length))
        body, inputs = parse(_Inference, whole[:at]), {}
        for tensor in body.inputs:
            size = tensor.parameters.binary_data_size
            if tensor.name in inputs or at + (size or 0) > len(whole):
                raise Refusal(400, f"input '{tensor.name}' is given twice, or runs past the body")
            inputs[tensor.name] = _read_tensor(tensor, None if size is None else memoryview(whole)[at : at + size])
            at += size or 0
        if at != len(whole):
            raise Refusal(400, f"the body has {len(whole) - at} bytes after its tensors")
        known = [port.name for port in filter(_is_tensor, self._plan.outputs)]
        asked = [output.name for output in body.outputs or ()]
        if len(set(asked)) < len(asked) or not set(asked) <= set(known):
            raise Refusal(400, f"the outputs must be among the model's tensors, each once: {', '.join(known)}")
        body.outputs = body.outputs or [_Output(name=name) for name in known]
        return body, inputs

    def _write(self, body: _Inference, outputs: dict[str, Any]) -> Response:
        written = []
        for output in body.outputs or ():
            own = output.parameters.binary_data
            written.append(
                _write_tensor(
                    output.name, outputs[output.name], body.parameters.binary_data_output if own is None else own
                )
            )
        content = {"model_name": self._names[0], "model_version": "1", "outputs": [head for head, _ in written]}
        content |= {} if body.id is None else {"id": body.id}
        if all("data" in head for head, _ in written):
            return json_response(content)
        head = dumps(content)
        whole = b"".join([head, *(raw for _, raw in written)])
        return Response(whole, headers={_JSON_LENGTH: str(len(head))}, media_type="application/octet-stream")
