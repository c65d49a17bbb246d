"""The layering rule: which folders of src/ a C file may include from, and who may name the system."""

import re
from collections.abc import Iterator
from pathlib import Path

# A layer may include itself, the layers named here, and whatever those may.
LAYERS: dict[str, list[str]] = {
    "base": [],
    "tensor": ["base"],
    "graph": ["tensor"],
    "ops": ["graph"],
    "formats": ["ops"],
    "formats/archives": ["formats"],
    "formats/wire": ["tensor"],
    "formats/layers": ["ops"],
    "formats/tf_ops": ["formats", "formats/layers", "formats/wire"],
    "formats/onnx": ["formats", "formats/layers", "formats/wire"],
    "formats/tensorflow": ["formats", "formats/tf_ops"],
    "formats/tflite": ["formats", "formats/tf_ops"],
    "formats/nnef": ["formats/archives", "formats/layers"],
    "formats/families": ["formats"],
    "formats/gguf": ["formats/families"],
    "formats/safetensors": ["formats/families"],
    "passes/match": ["ops"],
    "passes/proof": ["ops"],
    "passes": ["ops"],
    "passes/portable": ["passes", "passes/match"],
    "passes/device": ["passes", "passes/match"],
    "ragged": ["passes", "passes/match"],
    "runtime": ["passes"],
    "runtime/prepare": ["runtime", "ragged"],
    "runtime/run": ["runtime/prepare"],
    "streaming": ["runtime", "passes/match", "passes/proof"],
    "generate": ["runtime", "passes/match", "passes/proof"],
    "calibrate": ["runtime"],
    "cpu": ["runtime", "passes/match"],
    "gpu": ["runtime", "passes/match"],
    "gpu/cuda": ["gpu"],
    "gpu/metal": ["gpu"],
    "gpu/opencl": ["gpu"],
}
LAYERS["api"] = list(LAYERS)

# These see ferrule.h and their own files alone.
CLIENTS = ("include", "cli", "python", "examples")

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]')

# Outside base/os, src/ keeps to ISO C's headers and those of the libraries and instruction sets that it is built on.
ISO_HEADERS = re.compile(
    r"(assert|complex|ctype|errno|fenv|float|inttypes|limits|math|setjmp|string"
    r"|std(align|arg|atomic|bool|def|int|io|lib|noreturn))\.h"
)
LIBRARY_HEADERS = re.compile(
    r"(zlib|jansson|cuda|nvrtc|cudnn|cublasLt|immintrin|arm_\w+|wasm_simd128)\.h|(CL|minizip|sanitizer)/.*"
)
SYSTEM_HEADER = re.compile(r"^\s*#\s*include\s*<([^>]+\.h)>")

# What POSIX and GNU add to ISO C's own headers.
SYSTEM_CALL = re.compile(
    r"\b(stpn?cpy|strnlen|strn?dup|strsep|strtok_r|strerror_r|strn?casecmp|mem(mem|rchr|pcpy)|v?asprintf|getline|fileno"
    r"|fdopen|fmemopen|open_memstream|f(seek|tell)o|realpath|mk[sd]temp|(un)?setenv|secure_getenv|posix_\w+|qsort_r"
    r"|[de]rand48)\("
)
MAY_NAME_THE_SYSTEM = ("src/base/os", "src/gpu")


def names_the_system(line: str) -> str | None:
    header = SYSTEM_HEADER.match(line)
    if header and not ISO_HEADERS.fullmatch(header[1]) and not LIBRARY_HEADERS.fullmatch(header[1]):
        return f"<{header[1]}>"
    call = SYSTEM_CALL.search(line)
    return call[1] if call else None


def layer_of(path: Path) -> str | None:
    """The innermost layer that holds a path within src/."""
    return next((folder.as_posix() for folder in path.parents if folder.as_posix() in LAYERS), None)


def visible_from(layer: str) -> set[str]:
    return {layer}.union(*map(visible_from, LAYERS[layer]))


def layering_faults(root: Path, path: Path) -> Iterator[str]:
    """`path` is relative to the root."""
    top, sources = path.parts[0], root / "src"
    if top != "src" and top not in CLIENTS:
        return
    layer = layer_of(path.relative_to("src")) if top == "src" else None
    if top == "src" and not layer:
        yield f"{path}: its folder is no layer: add it to tools/layers.py"
        return
    for number, line in enumerate((root / path).read_text().splitlines(), 1):
        if layer and not any(map(path.is_relative_to, MAY_NAME_THE_SYSTEM)) and (name := names_the_system(line)):
            yield f"{path}:{number}: {name} is not ISO C: only base/os may name the system"
        match = INCLUDE.match(line)
        candidates = [(folder / match[1]).resolve() for folder in (root / path.parent, sources)] if match else []
        target = next(filter(Path.is_file, candidates), None)
        if target and target.is_relative_to(sources):
            included = layer_of(target.relative_to(sources))
            if not layer or included not in visible_from(layer):
                yield f"{path}:{number}: {layer or top} may not include from {included}"
