"""Padded batches through the pretrained all-MiniLM-L6-v2 on the CPU, with `padding=skip` and without.

Row lengths rise evenly from a few tokens to the whole width, so that half of a batch is padding. The full batches show
what choosing the tokens costs where there is nothing to leave out.
"""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import ferrule
from _race import race

THREADS = 2
BATCHES = [(32, 256, True), (8, 64, True), (32, 256, False), (1, 16, False)]


def batch_of(rows: int, width: int, is_padded: bool) -> dict[str, np.ndarray]:
    lengths = np.linspace(4, width - 4, rows) if is_padded else np.full(rows, width)
    ids = np.random.default_rng(0).integers(1000, 30000, (rows, width))
    mask = (np.arange(width) < lengths[:, None]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def main() -> None:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    peer, model = onnxruntime.InferenceSession(path, options), ferrule.load(path)
    computing, skipping = (model.prepare("cpu", threads=THREADS, padding=how) for how in ("compute", "skip"))
    print("| Batch | Padding | ONNX Runtime, ms | Computed, ms | Skipped, ms |\n" + "|---" * 5 + "|")
    for rows, width, is_padded in BATCHES:
        feed = batch_of(rows, width, is_padded)
        text = feed["attention_mask"] == 1
        runs = {
            "onnxruntime": lambda feed=feed, text=text: peer.run(None, feed)[0][text],
            "computed": lambda feed=feed, text=text: computing.run(feed)["last_hidden_state"][text],
            "skipped": lambda feed=feed, text=text: skipping.run(feed)["last_hidden_state"][text],
        }
        times = " | ".join(f"{ms:.2f}" for ms in race(runs, 1e-5).values())
        print(f"| {rows} x {width} | {1 - text.mean():.0%} | {times} |", flush=True)


if __name__ == "__main__":
    main()
