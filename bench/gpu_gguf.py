"""Seeded GGUF files on an NVIDIA GPU, with no option set: tokens a second, and the time to the first token.

The logits at each shape that is timed are checked against the portable kernels' in float32.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import ferrule

ROOT = Path(__file__).resolve().parents[1]
# A shape, a mix, and the prompts and batches to time.
WORK = {
    "8b-Q4_0": [(192, 1), (2048, 1), (192, 16), (192, 64)],
    "8b-Q4_K_M": [(192, 1)],
    "30b-a3b-Q4_K_M": [(192, 1)],
}
STEPS, CONTEXT, ROUNDS = 128, 2304, 5
# Rounding may change which experts a token takes.
TOLERANCE, TOLERANCE_WITH_EXPERTS = 2e-2, 1e-1
FIRST_TOKEN = (
    "import ferrule, sys; g = ferrule.load(sys.argv[1]).prepare().generator(); g.append(range(16)); g.generate(1)"
)


def speeds(generator: ferrule.Generator, prompts: np.ndarray, **sampling: float) -> tuple[float, float]:
    generator.reset()
    for row, prompt in enumerate(prompts):
        generator.append(prompt.tolist(), row)
    start = time.perf_counter()
    generator.generate(1)
    middle = time.perf_counter()
    generator.generate(STEPS, **sampling)
    return prompts.size / (middle - start), len(prompts) * STEPS / (time.perf_counter() - middle)


def measure(path: Path) -> bool:
    model, holds = ferrule.load(path).decoder(CONTEXT), True
    plan, exact = model.prepare("cuda"), model.prepare("cuda", precision="f32", tune=False).generator()
    for length, batch in WORK[path.stem]:
        generator, prompts = plan.generator(batch), np.random.default_rng(0).integers(0, 100_000, (batch, length))
        sampled = max(speeds(generator, prompts, temperature=0.8, top_p=0.95)[1] for _ in range(2))
        prompt, greedy = map(statistics.median, zip(*(speeds(generator, prompts) for _ in range(ROUNDS)), strict=True))
        exact.reset()
        exact.append(generator.tokens())
        error = np.linalg.norm(generator.logits()[0] - exact.logits()[0]) / np.linalg.norm(exact.logits()[0])
        holds &= error < (TOLERANCE_WITH_EXPERTS if "a3b" in path.stem else TOLERANCE)
        print(
            f"{path.stem}, {batch} x {length} tokens: prompt {prompt:.0f}/s, "
            f"then {greedy:.0f}/s, sampled {sampled:.0f}/s, error {error:.1e}",
            flush=True,
        )
    return holds


def first_token_seconds(path: Path) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", FIRST_TOKEN, path], check=True)
    return time.perf_counter() - start


def seeded(name: str, folder: Path) -> Path:
    from _seeded_gguf import SHAPES, write

    path, (shape, _, mix) = folder / f"{name}.gguf", name.rpartition("-")
    folder.mkdir(parents=True, exist_ok=True)
    return path if path.exists() else write(path.with_suffix(".part"), SHAPES[shape], mix).rename(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORK))
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "bench" / "gguf", help="for 28 GB of files")
    arguments = parser.parse_args()
    if not shutil.which("nvidia-smi"):
        print("skipped: this machine has no NVIDIA GPU")
        sys.exit()
    files = [seeded(name, arguments.folder) for name in arguments.names]
    outcomes = [measure(file) for file in files]
    seconds = min(first_token_seconds(files[0]) for _ in range(2))
    print(f"{files[0].stem}: {seconds:.1f} s from a new process to the first token")
    sys.exit(None if all(outcomes) else "the logits differ")
