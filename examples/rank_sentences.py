"""Ranks sentences by how near in meaning they are to a query, with all-MiniLM-L6-v2 on the best device present.

Needs `pip install '.[text]'` in a checkout. The first run downloads the model (90 MB) from Hugging Face.
"""

import argparse
import time
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import ferrule

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUERY = "How do I make my bread rise?"
SENTENCES = [
    "The train to the coast leaves at nine.",
    "Leave the dough somewhere warm so that the yeast can work.",
    "Interest rates went up again this quarter.",
    "A sourdough starter has to be fed every day.",
    "The compiler warns about an unused variable.",
]


def embed(plan: ferrule.Plan, tokenizer: Tokenizer, texts: list[str]) -> NDArray[Any]:
    """A unit vector for each text: the mean of its tokens' vectors."""
    encodings = tokenizer.encode_batch(texts)
    mask = np.array([encoding.attention_mask for encoding in encodings])
    inputs = {
        "input_ids": [encoding.ids for encoding in encodings],
        "token_type_ids": [encoding.type_ids for encoding in encodings],
        "attention_mask": mask,
    }
    sums = (plan.run(inputs)["last_hidden_state"] * mask[:, :, None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    plan = ferrule.load(hf_hub_download(REPOSITORY, "onnx/model.onnx")).prepare(device=arguments.device)

    start = time.perf_counter()
    vectors = embed(plan, tokenizer, [arguments.query, *arguments.sentences])
    elapsed = time.perf_counter() - start

    print(arguments.query)
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], arguments.sentences, strict=True), reverse=True):
        print(f"{score:7.3f}  {sentence}")
    print(f"{len(vectors)} sentences on {plan.device} in {1e3 * elapsed:.1f} ms")


if __name__ == "__main__":
    main()
