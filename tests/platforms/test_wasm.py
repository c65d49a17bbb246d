"""The JavaScript module, under Node and in Chromium."""

import base64
import functools
import http.server
import io
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image

import ferrule
from support import models
from support.browser import browser
from support.harness import ROOT, SHARED
from support.llama import Llama
from support.platforms import FOLDER, PAST_32_BITS, only_on, save_past_32_bits, shared_cases

pytestmark = only_on("wasm")
HERE, MODULE = Path(__file__).parent, FOLDER / "ferrule.mjs"
ARRAYS = {"float32": "Float32Array", "float64": "Float64Array", "int64": "BigInt64Array", "uint64": "BigUint64Array"}
ARRAYS |= {f"{kind}{bits}": f"{kind.title()}{bits}Array" for kind in ("int", "uint") for bits in (8, 16, 32)}


def encode(array):
    if array.dtype.kind == "S" and array.size == 1:  # a whole file, whose last zeros NumPy would drop
        return {"kind": "string", "data": [list(array.tobytes())], "shape": array.shape}
    if array.dtype.kind in "SU":
        return {
            "kind": "string",
            "data": [each if isinstance(each, str) else list(each) for each in array.ravel().tolist()],
            "shape": array.shape,
        }
    array = array.astype({"bool": "uint8", "float16": "float32"}.get(array.dtype.name, array.dtype))
    return {"kind": ARRAYS[array.dtype.name], "data": base64.b64encode(array.tobytes()).decode(), "shape": array.shape}


def decode(tensor):
    if tensor["kind"] == "string":
        return np.array(tensor["data"], str).reshape(tensor["shape"])
    dtype = next(ours for ours, theirs in ARRAYS.items() if theirs == tensor["kind"])
    array = np.frombuffer(base64.b64decode(tensor["data"]), dtype).reshape(tensor["shape"])
    return array.astype({"bool": bool, "f16": np.float16}.get(tensor["type"], dtype))


def run_jobs(jobs, folder):
    (folder / "jobs.json").write_text(json.dumps(jobs))
    lines = subprocess.check_output(["node", HERE / "run_cases.mjs", MODULE, folder / "jobs.json"], text=True)
    return [json.loads(line) for line in lines.splitlines()]


@pytest.mark.parametrize("kind", ["onnx", "tflite", "nnef", "tensorflow"])
def test_shared_cases(shared, kind, tmp_path):
    difference = runpy.run_path(SHARED / "yardstick" / "cases.py")["difference"]
    cases, jobs = shared_cases(kind), []
    for index, case in enumerate(cases):
        (model,) = case.glob("model.*")
        job = {"threads": 1 + index % 2, "select": list(np.load(case / "outputs.npz")) if kind == "tensorflow" else []}
        job["model"] = shutil.make_archive(tmp_path / case.name, "gztar", model) if model.is_dir() else str(model)
        jobs.append(job | {"inputs": {name: encode(array) for name, array in np.load(case / "inputs.npz").items()}})
    faults = {}
    for case, result in zip(cases, run_jobs(jobs, tmp_path), strict=True):
        for name, expected in np.load(case / "outputs.npz").items():
            if fault := result.get("error") or difference(decode(result["outputs"][name]), expected, case):
                faults[case.name] = fault
    assert not faults


def test_no_size_wraps(tmp_path):
    jobs = []
    for name in PAST_32_BITS:
        x = save_past_32_bits(name, tmp_path / name)
        jobs.append({"model": str(tmp_path / name), "inputs": {"x": encode(x)}})
    for name, result in zip(PAST_32_BITS, run_jobs(jobs, tmp_path), strict=True):
        assert result.get("code") in ("LIMIT_EXCEEDED", "OUT_OF_MEMORY"), (name, result)


def test_the_module(tmp_path):
    dense = models.saved(tmp_path / "dense.onnx", models.dense())
    ferrule.load(dense).save(tmp_path / "dense.nnef.tgz")
    large = onnx.load(dense)
    large.doc_string = " " * (200 << 20)
    onnx.save(large, tmp_path / "large.onnx")
    texts = {
        "causal": """(float[1,1,T] x) => (float[1,1,T] y) <float[1,1,3] w = {1, -2, 3}> {
            y = Conv<pads = [2, 0]>(x, w) }""",
        "containers": """(string[2] words, seq(float[1,2]) list) => (string[2] same, seq(map(string, float)) maps) {
            same = Identity(words)
            rows = ConcatFromSequence<axis = 0>(list)
            maps = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(rows) }""",
    }
    for name, text in texts.items():
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]> g {text}')
        onnx.save(model, tmp_path / f"{name}.onnx")
    prompt, generator = (
        [3, 1, 4, 1, 5],
        ferrule.load(Llama().save(tmp_path / "llama.onnx")).decoder(64).prepare("cpu").generator(),
    )
    generator.append(prompt)
    expected = {"dense": models.dense_result(np.ones(4)).tolist(), "prompt": prompt, "tokens": generator.generate(8)[0]}
    (tmp_path / "expected.json").write_text(json.dumps(expected))
    environment = os.environ | {"FERRULE_MODULE": str(MODULE)}
    subprocess.run(["node", "--test", HERE / "module.test.mjs"], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("name", ["single", "threads"])
def test_the_module_is_under_two_megabytes(name):
    assert (FOLDER / f"ferrule-{name}.wasm").stat().st_size <= 2_000_000


@pytest.fixture(scope="module")
def example():
    if not (FOLDER / "example" / "labels.txt").exists():
        subprocess.run([sys.executable, ROOT / "bindings/js/example/export_model.py", FOLDER / "example"], check=True)
    return FOLDER / "example"


def check_page(page, address, example, threads):
    """A picture of the canvas's own size is not resampled, so the native run sees the same pixels."""
    rows, columns = np.mgrid[:224, :224]
    pixels = np.stack([(rows // 28 + columns // 28) % 2 * 255, rows, columns, rows * 0 + 255], -1).astype(np.uint8)
    Image.fromarray(pixels).save(png := io.BytesIO(), "png")
    native = ferrule.load(example / "model.onnx").prepare("cpu").run({"pixels": pixels[None]})["probabilities"][0]
    labels, best = (example / "labels.txt").read_text().split("\n"), np.argsort(-native)[:5]
    drop = """{{ const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from({})], "<b>x</b>.png"));
        document.body.dispatchEvent(new DragEvent("drop", {{ dataTransfer, bubbles: true, cancelable: true }})); }}"""

    page.open(f"{address}/example/")
    page.evaluate(drop.format(list(png.getvalue())))  # before the model is ready
    rows = page.wait_for(
        "document.querySelector('li') && [...document.querySelectorAll('li')].map(row => row.textContent)"
    )
    found = [re.fullmatch(r"(.*): ([\d.]+)%", row).groups() for row in rows]
    assert [label for label, _ in found] == [labels[index] for index in best]
    np.testing.assert_allclose([float(percent) for _, percent in found], 100 * native[best], atol=0.006)
    assert page.evaluate("document.getElementById('status').textContent").endswith(f"threads: {threads}")
    page.evaluate(drop.format([1, 2, 3]))
    page.wait_for("document.getElementById('status').textContent.startsWith('<b>x</b>.png is not a picture')")

    # On the page's own thread, which may never block.
    top = page.evaluate(f"""import("/ferrule.mjs").then(async ({{ load }}) => {{
        const plan = await (await load(await fetch("model.onnx"))).prepare();
        const pixels = {{ data: Uint8Array.from({pixels.ravel().tolist()}), shape: [1, 224, 224, 4] }};
        const {{ probabilities }} = await plan.run({{ pixels }});
        plan.free();
        return [plan.threads, [...probabilities.data]]; }})""")
    assert top[0] == threads
    np.testing.assert_allclose(top[1], native, atol=1e-5)


def test_the_example_page_gives_the_native_result(example, tmp_path):
    for is_isolated in (False, True):
        methods = set()

        class Handler(http.server.SimpleHTTPRequestHandler):
            def end_headers(self, is_isolated=is_isolated, methods=methods):
                methods.add(self.command)
                if is_isolated:
                    self.send_header("Cross-Origin-Opener-Policy", "same-origin")
                    self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
                super().end_headers()

        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=FOLDER))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        with server, browser(tmp_path / str(is_isolated)) as page:
            threads = min(page.evaluate("navigator.hardwareConcurrency"), 8) if is_isolated else 1
            check_page(page, address, example, threads)
            server.shutdown()
        assert methods == {"GET"}
        assert all(url.startswith((address, "data:")) for _, url in page.requests)
