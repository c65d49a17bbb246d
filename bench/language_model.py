"""Races generation on the CPU against ONNX Runtime and llama.cpp, on a 135M Llama with 4-bit weights in blocks of 32.

Each engine takes a prompt and then generates greedily, with 8-bit activations. ONNX Runtime keeps its cache in place,
through I/O binding. llama.cpp gets a Q4_0 file of the same shape, and samples nothing; it needs `llama-bench` on the
path (conda-forge has it, as llama.cpp) and the `gguf` package. For a fair race, give it a build
with this processor's vector instructions: conda-forge's b9222 has none past SSE.
"""

import argparse
import importlib.util
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "build" / "release" / "python")]
SIZES = {"layers": 30, "width": 576, "heads": 9, "key_heads": 3, "head_size": 64, "hidden": 1536, "vocabulary": 49152}


def timed(take_prompt, generate, prompt, count):
    """Tokens a second, for the prompt and for generation."""
    start = time.perf_counter()
    take_prompt(prompt)
    middle = time.perf_counter()
    generate(count)
    return len(prompt) / (middle - start), count / (time.perf_counter() - middle)


class Ferrule:
    def __init__(self, path, threads, context):
        import ferrule

        self.generator = ferrule.load(path).decoder(context).prepare("cpu", threads=threads).generator()

    def take_prompt(self, prompt):
        self.generator.reset()
        self.generator.append(prompt)
        return self.generator.logits()[0]

    def speeds(self, prompt, count):
        # The first token comes from the prompt's logits.
        return timed(self.take_prompt, lambda count: self.generator.generate(count + 1), prompt, count)


class OnnxRuntime:
    def __init__(self, path, threads, context):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.binding, self.caches = self.session.io_binding(), []
        self.binding.bind_output("logits")
        for past, present in zip(self.session.get_inputs()[2:], self.session.get_outputs()[1:], strict=True):
            zeros = np.zeros((1, past.shape[1], context, past.shape[3]), np.float32)
            self.caches.append(onnxruntime.OrtValue.ortvalue_from_numpy(zeros))
            self.binding.bind_ortvalue_input(past.name, self.caches[-1])
            self.binding.bind_ortvalue_output(present.name, self.caches[-1])

    def feed(self, tokens):
        self.length += len(tokens)
        ids, mask = np.array([tokens], np.int64), np.ones((1, self.length), np.int64)
        self.binding.bind_cpu_input("input_ids", ids)
        self.binding.bind_cpu_input("attention_mask", mask)
        self.binding.bind_output("logits")
        self.session.run_with_iobinding(self.binding)
        self.logits = self.binding.get_outputs()[0].numpy()[0, -1].copy()
        return self.logits

    def take_prompt(self, prompt):
        self.length = 0
        return self.feed(prompt)

    def speeds(self, prompt, count):
        return timed(self.take_prompt, lambda n: [self.feed([self.logits.argmax()]) for _ in range(n)], prompt, count)


def write_gguf(path):
    import gguf

    layers, width, heads, key_heads, head_size, hidden, vocabulary = SIZES.values()
    writer, rng = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_context_length(8192)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(vocabulary)
    writer.add_tokenizer_model("none")

    norms, matrices = ["output_norm"], {"token_embd": (vocabulary, width), "output": (vocabulary, width)}
    for layer in range(layers):
        shapes = dict.fromkeys(["attn_q", "attn_output"], (width, width)) | {"ffn_down": (width, hidden)}
        shapes |= dict.fromkeys(["attn_k", "attn_v"], (key_heads * head_size, width))
        shapes |= dict.fromkeys(["ffn_gate", "ffn_up"], (hidden, width))
        matrices |= {f"blk.{layer}.{name}": shape for name, shape in shapes.items()}
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    for name, (rows, depth) in matrices.items():
        blocks = rng.integers(0, 256, (rows, depth // 32, 18), np.uint8)
        blocks[..., :2] = np.array([depth**-0.5 / 4.6], np.float16).view(np.uint8)
        writer.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    def __init__(self, path, threads):
        write_gguf(path)
        self.command = ["llama-bench", "-m", path, "-t", str(threads), "-ngl", "0", "-r", "1", "-o", "json"]

    def speed(self, prompt, count, depth):
        words = [*self.command, "-p", str(prompt), "-n", str(count), "-d", str(depth)]
        return json.loads(subprocess.check_output(words, stderr=subprocess.DEVNULL))[0]["avg_ts"]

    def speeds(self, prompt, count):
        return self.speed(len(prompt), 0, 0), self.speed(0, count, len(prompt))


def main():
    from support.llama import Llama

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="an ONNX model of this shape, with GroupQueryAttention")
    for name, default in ("threads", 2), ("prompt", 64), ("generate", 64), ("rounds", 3):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    folder = ROOT / "build" / "bench" / "language_model"
    folder.mkdir(parents=True, exist_ok=True)
    path = arguments.model or folder / "model.onnx"
    if not arguments.model and not path.exists():
        Llama(**SIZES, positions=8192, block=32, int8=True).save(path)

    settings = path, arguments.threads, arguments.prompt + arguments.generate + 1
    engines = {"Ferrule": Ferrule(*settings), "ONNX Runtime": OnnxRuntime(*settings)}
    prompt = np.random.default_rng(0).integers(0, SIZES["vocabulary"], arguments.prompt).tolist()
    found, expected = (engine.take_prompt(prompt) for engine in engines.values())
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    if not error <= 5e-2:
        raise SystemExit(f"the logits differ from ONNX Runtime's by {error:.1e}")
    if shutil.which("llama-bench") and importlib.util.find_spec("gguf"):
        engines["llama.cpp"] = LlamaCpp(folder / "model.gguf", arguments.threads)
    else:
        print("llama.cpp is left out: it needs llama-bench on the path, and the gguf package")

    best = dict.fromkeys(engines, (0, 0))
    for _ in range(arguments.rounds):
        for name, engine in engines.items():
            time.sleep(0.2)  # lets the last engine's threads stop spinning
            best[name] = np.maximum(best[name], engine.speeds(prompt, arguments.generate))
    print(f"{'tokens/s':14}{'prompt':>8}{'generate':>10}")
    for name, (prompt_speed, speed) in best.items():
        print(f"{name:14}{prompt_speed:8.0f}{speed:10.1f}")


if __name__ == "__main__":
    main()
