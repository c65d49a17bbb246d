"""Generation from an encoder and a decoder, as optimum exports them."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _hub
from ._errors import ArgumentError, FileError, InputError, ModelError
from ._model import load
from ._plan import Plan
from ._tensor import Tensor
from ._types import dtype_of

_PAST, _PRESENT, _BRANCH = "past_key_values.", "present.", "use_cache_branch"
_LAYOUTS = (("decoder_model_merged",), ("decoder_model", "decoder_with_past_model"))
_USUAL_TOKENS = 256
_SETTINGS = (
    "language",
    "task",
    "min_length",
    "no_repeat_ngram_size",
    "repetition_penalty",
    "suppress_tokens",
    "begin_suppress_tokens",
    "bad_words_ids",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "eos_token_id",
)


def _file_names(names: Sequence[str], variant: str) -> list[str]:
    """Of the encoder and the decoder or two, among these paths."""
    for folder in ("", "onnx/"):
        for layout in _LAYOUTS:
            wanted = [f"{folder}{part}{'_' * bool(variant)}{variant}.onnx" for part in ("encoder_model", *layout)]
            if all(name in names for name in wanted):
                return wanted
    raise FileError(
        "it needs encoder_model.onnx and a decoder with a past: export with optimum, for a task that ends in -with-past"
    )


def _find_files(source: str, variant: str) -> tuple[list[Path], Path]:
    """The models, and the folder of their settings."""
    if source.startswith(_hub.PREFIX):
        names = _file_names(_hub.list_files(source), variant)
        return [Path(_hub.fetch(f"{source}/{name}")) for name in names], Path(_hub.fetch(source, weights=False))
    folder = Path(source)
    found = [
        path.relative_to(folder).as_posix() for pattern in ("*.onnx", "onnx/*.onnx") for path in folder.glob(pattern)
    ]
    return [folder / name for name in _file_names(found, variant)], folder


def _read_settings(folder: Path) -> dict[str, Any]:
    """Older folders keep them in config.json."""
    for path in (
        place / name for place in (folder, folder.parent) for name in ("generation_config.json", "config.json")
    ):
        try:
            if path.exists() and "decoder_start_token_id" in (settings := json.loads(path.read_bytes())):
                return dict(settings)
        except ValueError as error:
            raise ModelError(f"{path} is damaged: {error}") from error
    raise FileError(f"{folder} has no generation_config.json or config.json that names the decoder's first token")


def _openings(settings: Mapping[str, Any]) -> list[list[int]]:
    """The tokens that may stand at each of the first positions."""
    start = [settings["decoder_start_token_id"]]
    if "no_timestamps_token_id" not in settings:
        return [start]
    if not settings.get("is_multilingual"):
        return [start, [settings["no_timestamps_token_id"]]]
    languages, tasks = (
        {name.strip("<|>"): token for name, token in settings["lang_to_id"].items()},
        settings["task_to_id"],
    )
    language, task = (settings.get("language") or "").strip("<|>"), settings.get("task") or "transcribe"
    if (language and language not in languages) or task not in tasks:
        raise ArgumentError(f"the task is one of {', '.join(tasks)}, and the language one of {', '.join(languages)}")
    spoken = [languages[language]] if language else list(languages.values())
    return [start, spoken, [tasks[task]], [settings["no_timestamps_token_id"]]]


def _choose(logits: NDArray[Any], tokens: list[int], new: int, is_last: bool, settings: Mapping[str, Any]) -> int:
    """The likeliest token after `tokens`, of which `new` are past the opening."""
    for forced, holds in (("forced_eos_token_id", is_last), ("forced_bos_token_id", len(tokens) == 1)):
        if holds and settings.get(forced) is not None:
            return int(np.ravel(settings[forced])[0])
    penalty, size = settings.get("repetition_penalty") or 1, settings.get("no_repeat_ngram_size") or 0
    logits[tokens] = np.where(logits[tokens] > 0, logits[tokens] / penalty, logits[tokens] * penalty)
    phrases = [tokens[at : at + size] for at in range(len(tokens) - size + 1) if size]
    phrases += settings.get("bad_words_ids") or ()
    banned = [phrase[-1] for phrase in phrases if phrase[:-1] == tokens[len(tokens) + 1 - len(phrase) :]]
    banned += settings.get("suppress_tokens") or ()
    banned += (new == 0 and settings.get("begin_suppress_tokens")) or ()
    banned += list(np.ravel(settings["eos_token_id"])) if len(tokens) < (settings.get("min_length") or 0) else ()
    logits[[token for token in banned if token < len(logits)]] = -np.inf
    if not logits.max() > -np.inf:
        raise InputError("no token can come next: the logits hold NaN, or every token is suppressed")
    return int(logits.argmax())


def _on_host(value: Any) -> NDArray[Any]:
    return value.numpy() if isinstance(value, Tensor) else np.asarray(value)


class EncoderDecoder:
    """A model such as Whisper or T5, from the ONNX folder that optimum exports. Any number of threads may use it.

    Attributes:
        device: Where it runs.
        settings: The folder's generation_config.json.
    """

    def __init__(
        self, source: str | os.PathLike[str], device: str = "auto", *, variant: str = "", **options: Any
    ) -> None:
        """Takes a folder or "hf:OWNER/NAME", and the arguments of `Model.prepare`.

        Args:
            variant: What the files' names end in, such as "quantized" or "fp16".
        """
        paths, folder = _find_files(os.fspath(source), variant)
        self.settings = _read_settings(folder)
        plans = []
        for path in paths:  # some exports also give every attention's scores
            names = [port.name for port in load(path).outputs]
            wanted = [names[0], *(name for name in names if name.startswith(_PRESENT))]
            plans.append(load(path, select=wanted if wanted != names else ()).prepare(device, **options))
        self._encoder, self._first, self._later = plans[0], plans[1], plans[-1]
        self.device = self._encoder.device

    def _step(self, plan: Plan, known: dict[str, Any], tokens: list[int]) -> NDArray[np.float32]:
        """Keys and values stay on the device. Those of the encoder's states come from the first step, and stay."""
        given = known | {"input_ids": np.array(tokens)[:, None]}
        outputs = plan.run(
            {port.name: given[port.name] for port in plan.inputs if port.name in given}, on_device=self.device != "cpu"
        )
        for name, value in outputs.items():
            if name.startswith(_PRESENT) and not (known[_BRANCH][0] and ".encoder." in name):
                known[_PAST + name.removeprefix(_PRESENT)] = value
        known[_BRANCH] = [True]
        return np.array(_on_host(outputs[plan.outputs[0].name])[:, -1], np.float32)

    def _encode(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        (states,) = self._encoder.run(inputs, on_device=self.device != "cpu").values()
        known = {"encoder_hidden_states": states, _BRANCH: [False]}
        known["encoder_attention_mask"] = inputs.get("attention_mask", np.ones(states.shape[:2], np.int64))
        for port in self._first.inputs:
            if port.name.startswith(_PAST):
                shape = [states.shape[0], *(n if isinstance(n, int) else 0 for n in (port.shape or ())[1:])]
                known[port.name] = np.zeros(shape, dtype_of(port.type or "f32"))
        return known

    def generate(self, inputs: Mapping[str, Any], max_tokens: int | None = None, **settings: Any) -> list[list[int]]:
        """Each row's likeliest tokens, one after another, to its ending token. Whisper's opening tokens are left out.

        Args:
            inputs: The encoder's, such as `input_ids` and `attention_mask`, or `input_features`.
            max_tokens: For each row; by default as the folder's `max_length` allows, or 256.
            settings: In place of the folder's, by transformers' names: Whisper's `language` (such as "en"; detected by
                default) and `task`, `min_length`, `no_repeat_ngram_size`, `repetition_penalty`, `suppress_tokens`,
                `begin_suppress_tokens`, `bad_words_ids`, `forced_bos_token_id`, `forced_eos_token_id`, `eos_token_id`.
        """
        if unknown := settings.keys() - _SETTINGS:
            raise ArgumentError(f"there is no setting {', '.join(sorted(unknown))}: it takes {', '.join(_SETTINGS)}")
        settings = self.settings | settings
        openings, stops = _openings(settings), np.ravel(settings["eos_token_id"]).tolist()
        longest = settings.get("max_length") or len(openings) + _USUAL_TOKENS
        longest = longest if max_tokens is None else len(openings) + max_tokens
        known = self._encode(inputs)
        rows = [list(openings[0]) for _ in range(known["encoder_hidden_states"].shape[0])]
        live = set(range(len(rows)))
        for position in range(1, longest):
            if not live:
                break
            logits = self._step(self._first if position == 1 else self._later, known, [row[-1] for row in rows])
            for index in sorted(live):
                row, new = rows[index], position - len(openings)
                if new < 0:
                    row.append(openings[position][logits[index, openings[position]].argmax()])
                else:
                    row.append(_choose(logits[index], row, new, position == longest - 1, settings))
                    live -= {index} if row[-1] in stops else set()
        return [row[len(openings) :] for row in rows]
