"""A model that reads whole texts, for their embeddings or as a reranker, with what its folder says of it."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._errors import ModelError, UnsupportedError
from .protocol import Refusal

if TYPE_CHECKING:
    from tokenizers import Encoding

    from .._plan import Plan

Floats = NDArray[np.float32]
_COLUMNS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_LONGEST_TEXT = 1 << 16  # tokens, where the folder does not say
_MOST_CHARACTERS = 64  # for each token that a text may have: past that, it is not worth tokenizing

# Of one text's [tokens, width], in the order in which sentence-transformers joins them.
POOLINGS: dict[str, Callable[[Floats], Any]] = {
    "cls": lambda rows: rows[0],
    "max": lambda rows: rows.max(0),
    "mean": lambda rows: rows.mean(0),
    "mean_sqrt_len_tokens": lambda rows: rows.sum(0) / len(rows) ** 0.5,
    "weightedmean": lambda rows: np.average(rows, 0, np.arange(1, len(rows) + 1)),
    "lasttoken": lambda rows: rows[-1],
}
_FLAGS = ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken")


def _read(path: Path, absent: Any) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.exists() else absent
    except ValueError as error:
        raise ModelError(f"{path} is damaged: {error}") from error


def unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12), np.float32)


def reads_text(plan: Plan, folder: Path) -> bool:
    """Whether it gives a vector or one score. A classifier's or a tagger's logits are neither."""
    names, first = {port.name for port in plan.inputs if not port.optional}, plan.outputs[0]
    is_score = first.shape is not None and first.shape[1:] == (1,)
    kinds = "".join(_read(folder / "config.json", {}).get("architectures") or ())
    is_vector = "logits" not in first.name and "Classification" not in kinds
    return "input_ids" in names and names <= {*_COLUMNS, "position_ids"} and (is_score or is_vector)


class Encoder:
    """Attributes:
    is_reranker: It gives a score for a pair of texts, and no embedding.
    pooling: By the folder, or as given; empty if the model does it itself.
    is_guessed: Nothing states the pooling, so it is the mean, as in sentence-transformers.
    """

    def __init__(self, plan: Plan, folder: Path, pooling: str | None) -> None:
        from tokenizers import Tokenizer

        self._plan, self._ports = plan, {port.name: port for port in plan.inputs}
        self._output = next((port for port in plan.outputs if port.name == "sentence_embedding"), plan.outputs[0])
        self._read_pooling(folder, pooling)
        config, text = _read(folder / "config.json", {}), _read(folder / "tokenizer_config.json", {})
        self._padding = config.get("pad_token_id") or 0
        self.rows, self._width = (n if isinstance(n, int) else None for n in self._ports["input_ids"].shape or "??")
        self.rows = self.rows if "attention_mask" in self._ports else 1
        limits = [self._width, text.get("model_max_length"), config.get("max_position_embeddings"), _LONGEST_TEXT]
        limits.append(_read(folder / "sentence_bert_config.json", {}).get("max_seq_length"))
        self.longest = int(min(limit for limit in limits if limit))
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._cutter = Tokenizer.from_str(self._tokenizer.to_str())
        self._cutter.enable_truncation(self.longest)

    def _read_pooling(self, folder: Path, given: str | None) -> None:
        shape = self._output.shape
        self.is_reranker = shape is not None and shape[1:] == (1,)
        modules = {each["type"].rpartition(".")[2]: each["path"] for each in _read(folder / "modules.json", [])}
        stated = _read(folder / modules.get("Pooling", "1_Pooling") / "config.json", {})
        named = stated.get("pooling_mode") or [
            n for n, flag in zip(POOLINGS, _FLAGS, strict=True) if stated.get(f"pooling_mode_{flag}")
        ]
        pools = shape is None or len(shape) == 3
        self.is_guessed = pools and not (given or named)
        self.pooling = ([given] if given else [named] if isinstance(named, str) else named or ["mean"]) * pools
        self._normalizes = "Normalize" in modules or not modules
        lacking = {*modules, *self.pooling} - {"Transformer", "Pooling", "Normalize", *POOLINGS}
        if lacking and pools:
            raise UnsupportedError(f"the folder asks for {', '.join(sorted(lacking))}: export the whole pipeline")

    def tokenize(self, texts: Sequence[str | tuple[str, str]], truncate: bool, param: str) -> list[Encoding]:
        most = _MOST_CHARACTERS * self.longest
        cut = [text[:most] if isinstance(text, str) else (text[0][:most], text[1][:most]) for text in texts]
        encodings: list[Encoding] = (self._cutter if truncate else self._tokenizer).encode_batch(cut)
        for index, encoding in enumerate(encodings):
            if not truncate and (len(encoding) > self.longest or cut[index] != texts[index]):
                message = f"text {index} is longer than the model's {self.longest} tokens: split it, or set truncate"
                raise Refusal(400, message, param, "context_length_exceeded")
            if not len(encoding):
                raise Refusal(400, f"text {index} is empty", param)
        return encodings

    def run(self, encodings: Sequence[Encoding]) -> list[Floats]:
        shape = (self.rows or len(encodings), self._width or max(map(len, encodings)))
        inputs = {name: np.full(shape, self._padding * (name == "input_ids"), np.int64) for name in _COLUMNS}
        for row, encoding in enumerate(encodings):
            for name, member in _COLUMNS.items():
                inputs[name][row, : len(encoding)] = getattr(encoding, member)
        inputs["position_ids"] = np.broadcast_to(np.arange(shape[1]), shape)
        outputs = self._plan.run({name: array for name, array in inputs.items() if name in self._ports})
        results = list(np.asarray(outputs[self._output.name], np.float32)[: len(encodings)])
        if self.is_reranker:
            return results
        if self.pooling:
            pairs = zip(results, encodings, strict=True)
            results = [
                np.concatenate([POOLINGS[name](rows[: len(text)]) for name in self.pooling]) for rows, text in pairs
            ]
        return [unit(vector) if self._normalizes else vector.astype(np.float32) for vector in results]
