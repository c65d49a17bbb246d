"""Generation on an NVIDIA GPU with a 1B Llama, in four bits and in float16: tokens a second, and device memory.

The logits are checked against PyTorch's in float32, after each prompt that is timed and after the steps that follow it.
"""

import argparse
import shutil
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnx

import ferrule

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
SIZES = {"layers": 16, "width": 2048, "heads": 32, "key_heads": 8, "hidden": 8192, "vocabulary": 128256}
PROMPTS, STEPS, CONTEXT, TOLERANCE = (192, 512, 4000), 128, 4224, 1e-2


def speeds(generator: ferrule.Generator, prompt: list[int]) -> tuple[float, float]:
    """For the prompt, and for the steps after it. The first token comes from the prompt's logits."""
    generator.reset()
    start = time.perf_counter()
    generator.append(prompt)
    generator.generate(1)
    middle = time.perf_counter()
    generator.generate(STEPS)
    return len(prompt) / (middle - start), STEPS / (time.perf_counter() - middle)


def checkpoints(generator: ferrule.Generator, prompt: list[int]) -> tuple[list[int], np.ndarray]:
    """All the tokens, and the logits after the prompt and after the last."""
    generator.reset()
    generator.append(prompt)
    first = generator.logits()[0].copy()
    generator.generate(STEPS)
    return generator.tokens(), np.stack([first, generator.logits()[0]])


def weights_and_cache_bytes(path: Path) -> int:
    graph = onnx.load(path, load_external_data=False).graph
    sizes = [np.prod(x.dims) * onnx.helper.tensor_dtype_to_np_dtype(x.data_type).itemsize for x in graph.initializer]
    pasts = [x.type.tensor_type.shape.dim for x in graph.input if x.name.startswith("past")]
    return int(sum(sizes) + sum(2 * CONTEXT * shape[1].dim_value * shape[3].dim_value for shape in pasts))


def measure(path: Path) -> None:
    import torch

    from _torch_decoder import logits_of

    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info()[0]
    generator = ferrule.load(path).decoder(CONTEXT).prepare("cuda", strict_device=True).generator()
    rng, rows = np.random.default_rng(0), []
    for length in PROMPTS:
        prompt = rng.integers(0, SIZES["vocabulary"], length).tolist()
        medians = map(statistics.median, zip(*(speeds(generator, prompt) for _ in range(7)), strict=True))
        rows.append((length, *medians, *checkpoints(generator, prompt)))
    used = free - torch.cuda.mem_get_info()[0]
    print(f"{path}: {used / 2**20:.0f} MiB, {used / weights_and_cache_bytes(path):.3f} times its weights and cache")
    for length, prompt_speed, speed, tokens, found in rows:
        expected = logits_of(path, tokens, "cuda")[[length - 1, -1]].cpu().numpy()
        error = np.max(np.abs(found - expected).max(1) / np.abs(expected).max(1))
        print(f"{length:6} tokens: prompt {prompt_speed:7.0f}/s, then {speed:5.0f}/s, error {error:.1e}", flush=True)
        if not error <= TOLERANCE:
            raise SystemExit("the logits differ from PyTorch's")


def seeded_model(block: int) -> Path:
    from support.llama import Llama

    path = ROOT / "build" / "bench" / "gpu_language_model" / ("q4.onnx" if block else "f16.onnx")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path if path.exists() else Llama(**SIZES, head_size=64, positions=8192, half=True, block=block).save(path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="float16 ONNX models of this shape")
    arguments = parser.parse_args()
    if not shutil.which("nvidia-smi"):
        print("skipped: this machine has no NVIDIA GPU")
        sys.exit()
    for model in arguments.models or map(seeded_model, (32, 0)):
        measure(model)
