"""Libraries that import onnxruntime, on ONNX Runtime and on Ferrule in its place: their results and their times.

It needs magika, rapidocr, optimum[onnxruntime] and sentence-transformers[onnx], which hold other packages back, so they
are best installed apart. Each engine runs in its own process, and the two take turns.
"""

import argparse
import importlib.util
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
FOLDER = ROOT / "build" / "libraries"
ENCODER, SEQ2SEQ = "sentence-transformers/all-MiniLM-L6-v2", "google-t5/t5-small"
TEXTS = [line for line in (ROOT / "docs" / "python.md").read_text().splitlines() if len(line) > 60][:16]
Work = Callable[[], Any]


def magika() -> Work:
    from magika import Magika

    detector, paths = Magika(), sorted((ROOT / "tools").glob("*.*")) + sorted((ROOT / "docs").glob("*.md"))
    return lambda: [(str(found.output.label), found.score) for found in detector.identify_paths(paths)]


def rapidocr() -> Work:
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    page = Image.new("RGB", (900, 300), "white")
    for row, text in enumerate(TEXTS[:5]):
        ImageDraw.Draw(page).text((20, 20 + 55 * row), text[: 30 + 6 * row], "black", font_size=26)
    reader = RapidOCR()

    def read() -> Any:
        found = reader(np.asarray(page))
        return list(zip(found.txts, found.scores, strict=True))

    return read


def exported(kind: Any, name: str, **options: Any) -> Any:
    folder = FOLDER / name
    if not folder.exists():
        kind.from_pretrained(name, export=True, **options).save_pretrained(folder)
    return kind.from_pretrained(folder, **options)


def optimum_encoder() -> Work:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model, tokenizer = exported(ORTModelForFeatureExtraction, ENCODER), AutoTokenizer.from_pretrained(ENCODER)
    return lambda: [model(**tokenizer(text, return_tensors="pt")).last_hidden_state.numpy() for text in TEXTS]


def optimum_seq2seq() -> Work:
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    model, tokenizer = exported(ORTModelForSeq2SeqLM, SEQ2SEQ, use_merged=True), AutoTokenizer.from_pretrained(SEQ2SEQ)
    prompts = [tokenizer(f"translate English to German: {text}", return_tensors="pt") for text in TEXTS[:3]]
    return lambda: [tokenizer.decode(model.generate(**prompt, max_new_tokens=24)[0]) for prompt in prompts]


def sentence_transformers() -> Work:
    from sentence_transformers import SentenceTransformer

    if not (folder := FOLDER / "sentences").exists():
        SentenceTransformer(ENCODER, backend="onnx", model_kwargs={"export": True}).save_pretrained(str(folder))
    model = SentenceTransformer(str(folder), backend="onnx")
    return lambda: model.encode(TEXTS)


LIBRARIES = {
    make.__name__: make for make in (magika, rapidocr, optimum_encoder, optimum_seq2seq, sentence_transformers)
}


def measure(name: str, engine: str) -> None:
    if engine == "ferrule":
        import ferrule

        ferrule.replace_onnxruntime()
    work, times = LIBRARIES[name](), []
    for _ in range(8):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    (FOLDER / f"{engine}.pickle").write_bytes(pickle.dumps((result, times)))


def agree(found: Any, expected: Any) -> bool:
    if isinstance(expected, list | tuple):
        return len(found) == len(expected) and all(map(agree, found, expected))
    return bool(found == expected if isinstance(expected, str) else np.allclose(found, expected, atol=2e-4))


def race(name: str) -> bool:
    runs: dict[str, list[Any]] = {"onnxruntime": [], "ferrule": []}
    for engine in [*runs] * 2:
        subprocess.run([sys.executable, __file__, name, "--engine", engine], check=True, capture_output=True)
        runs[engine].append(pickle.loads((FOLDER / f"{engine}.pickle").read_bytes()))
    theirs, ours = (1000 * min(min(times) for _, times in runs[engine]) for engine in runs)
    first = [1000 * runs[engine][-1][1][0] for engine in runs]
    agrees = agree(runs["ferrule"][0][0], runs["onnxruntime"][0][0])
    print(f"{name:22}{theirs:9.1f}{ours:9.1f}{theirs / ours:7.2f}x{first[0]:9.0f}{first[1]:9.0f}  {agrees}", flush=True)
    return agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(LIBRARIES))
    parser.add_argument("--engine", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    if arguments.engine:
        measure(arguments.names[0], arguments.engine)
    elif not importlib.util.find_spec("optimum"):
        print("skipped: the libraries are not installed")
    else:
        print("ms: ONNX Runtime, Ferrule, their ratio, each one's first call; and whether the results agree")
        sys.exit(not all([race(name) for name in arguments.names]))  # noqa: C419


if __name__ == "__main__":
    main()
