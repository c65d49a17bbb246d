"""Other platforms' builds against the native one with AVX2, in turns, as a Markdown table of median milliseconds.

WebAssembly runs under Node, and Windows under Wine. Build them first: ./dev build wasm; ./dev build windows
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx

from _engines import ZOO, feed_of
from _zoo import cases

BUILD = Path(__file__).resolve().parents[1] / "build"
ROUNDS = 5
WINE = {"WINEPREFIX": str(BUILD / "windows" / "wine"), "WINEDEBUG": "-all"}
NODE_SCRIPT = """
import { readFileSync } from "node:fs";
const { load } = await import(process.argv[1]);
const plan = await (await load(readFileSync("model.onnx"))).prepare({ threads: Number(process.argv[2]) });
const inputs = JSON.parse(readFileSync("inputs.json"));
for (const port of plan.inputs) {
  const { data } = inputs[port.name];
  inputs[port.name].data = port.type === "i64" ? BigInt64Array.from(data, BigInt) : Float32Array.from(data);
}
const times = [];
let outputs;
for (const end = performance.now() + 2000; performance.now() < end;) {
  const start = performance.now();
  outputs = await plan.run(inputs);
  times.push(performance.now() - start);
}
const later = times.slice(times.length / 3).sort((a, b) => a - b);
console.log(JSON.stringify({ host_ms: later[later.length >> 1], first: [...Object.values(outputs)[0].data] }));
"""


def figures(folder: Path, *words: object) -> dict:
    return json.loads(subprocess.check_output(list(map(str, words)), cwd=folder, env=os.environ | WINE))


def race(case: Path, folder: Path) -> dict[str, float]:
    feed, command = feed_of(case), BUILD / "release" / "ferrule"
    onnx.save(onnx.load(case / "model.onnx"), folder / "model.onnx")
    np.savez(folder / "inputs.npz", **feed)
    (folder / "inputs.json").write_text(
        json.dumps({name: {"data": x.ravel().tolist(), "shape": x.shape} for name, x in feed.items()})
    )
    given = ["model.onnx", "--inputs", "inputs.npz", "--device", "cpu", "--option", "kernels=avx2"]
    subprocess.run([command, "run", *given, "--output", "expected.npz"], cwd=folder, check=True, capture_output=True)
    expected = next(iter(np.load(folder / "expected.npz").values())).ravel()
    windows = ["wine", BUILD / "windows" / "ferrule.exe"]
    subprocess.run(
        [*windows, "run", *given, "--expect", "expected.npz"],
        cwd=folder,
        env=os.environ | WINE,
        check=True,
        capture_output=True,
    )
    node = ["node", "--input-type=module", "--eval", NODE_SCRIPT, BUILD / "wasm" / "ferrule.mjs"]
    racers = {
        f"{name}, {threads}": [*words, threads]
        for name, words in (
            ("Linux", [command, "bench", *given, "--json", "--threads"]),
            ("Windows", [*windows, "bench", *given, "--json", "--threads"]),
            ("Node", node),
        )
        for threads in (1, 2)
    }
    times: dict[str, list[float]] = {name: [] for name in racers}
    for _ in range(ROUNDS):
        for name, words in racers.items():
            found = figures(folder, *words)
            assert np.linalg.norm(found.get("first", expected) - expected) <= 1e-4 * np.linalg.norm(expected)
            times[name].append(found["host_ms"])
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["mobilenetv2", "minilm"])
    for index, case in enumerate(cases(ZOO, parser.parse_args().models)):
        with tempfile.TemporaryDirectory() as folder:
            times = race(case, Path(folder))
        if index == 0:
            print(f"| Model | {' | '.join(times)} |\n{'|---' * (len(times) + 1)}|")
        print(f"| {case.name} | {' | '.join(f'{each:.2f}' for each in times.values())} |", flush=True)


if __name__ == "__main__":
    main()
