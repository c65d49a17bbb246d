"""Chats with SmolLM2, or any model that takes ChatML. Each line of the input is a turn, and Ctrl-C ends an answer.

Needs `pip install '.[text]'` in a checkout. The folder holds tokenizer.json, and model.onnx or onnx/model.onnx.
The package optimum[onnxruntime] exports one:

    optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct smollm2
    python examples/chat.py smollm2
"""

import argparse
import contextlib
import sys
from pathlib import Path

from tokenizers import Tokenizer

import ferrule

END = "<|im_end|>"


def turn(role: str, text: str | None = None) -> str:
    return f"<|im_start|>{role}\n" + ("" if text is None else f"{text}{END}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", choices=["f32", "f16", "bf16"])
    parser.add_argument("--quantize", choices=["q4_0", "q4_0_int8"])
    parser.add_argument("--temperature", type=float, default=0.3)
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    nested = arguments.folder / "onnx" / "model.onnx"
    decoder = ferrule.load(nested if nested.exists() else arguments.folder / "model.onnx").decoder()
    generator = decoder.prepare(
        arguments.device, precision=arguments.precision, quantize=arguments.quantize
    ).generator()

    conversation = turn("system", "You are a helpful assistant.")
    print("> ", end="", flush=True)
    for line in sys.stdin:
        conversation += turn("user", line.strip())
        prompt, answer = conversation + turn("assistant"), ""
        with contextlib.suppress(KeyboardInterrupt):
            for piece in ferrule.generate(
                generator, tokenizer, prompt, stop=[END], temperature=arguments.temperature, add_special_tokens=False
            ):
                answer += piece
                print(piece, end="", flush=True)
        conversation += turn("assistant", answer)
        print("\n> ", end="", flush=True)


if __name__ == "__main__":
    try:
        main()
    except ferrule.Error as error:
        sys.exit(str(error))
