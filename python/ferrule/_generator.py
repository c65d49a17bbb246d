"""Sequences of tokens through a language model."""

from __future__ import annotations

import os
import threading
from array import array
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import InputError
from ._options import encode_options
from ._values import value_of

if TYPE_CHECKING:
    from ._native import GeneratorHandle


def packed_tokens(tokens: Iterable[int]) -> bytes:
    try:
        return array("i", iter(tokens)).tobytes()
    except OverflowError:
        raise InputError("a token is outside the vocabulary") from None


class Generator:
    """Sequences of tokens, called rows, with their caches. `Plan.generator` makes one.

    A call that fails or is interrupted leaves it valid, with the tokens so far.

    Attributes:
        batch: The number of rows. Each has its own length, and an empty one is passed over.
        device: Where it runs.
    """

    def __init__(self, handle: GeneratorHandle, batch: int, device: str) -> None:
        self._handle, self._lock = handle, threading.RLock()
        self.batch, self.device = batch, device

    def append(self, tokens: Iterable[int], row: int = 0) -> None:
        """Adds tokens, which are run when they are first needed. Past the context it adds none: `LimitError`."""
        packed = packed_tokens(tokens)
        with self._lock:
            _native.generator_append(self._handle, row, packed)

    def tokens(self, row: int = 0) -> list[int]:
        """All of a row, both appended and generated."""
        with self._lock:
            return array("i", _native.generator_tokens(self._handle, row)).tolist()

    def logits(self) -> NDArray[np.float32]:
        """Of each row's next token, as [batch, vocabulary]: to sample from, and `append` the pick."""
        with self._lock:
            return np.asarray(value_of(_native.generator_logits(self._handle)))

    def generate(
        self,
        max_tokens: int | None = None,
        *,
        stop: Iterable[int] = (),
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        min_p: float = 0,
        repetition_penalty: float = 1,
        seed: int = 0,
    ) -> list[list[int]]:
        """Adds tokens to each row until it ends, and returns the new ones by row. A full context is a `LimitError`.

        Args:
            max_tokens: For each row.
            stop: Tokens that end a row, and are its last.
            temperature: 0 takes the likeliest token.
            top_k: Draw from so many of the likeliest; 0 for all.
            top_p: And of those, from the fewest that have this much of the probability.
            min_p: And none that is less than this many times as likely as the likeliest.
            repetition_penalty: Divides the logits of the row's tokens so far, or multiplies negative ones.
            seed: With the row and the position, it decides each draw.
        """
        options = encode_options(
            max_tokens=max_tokens,
            stop=stop,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            seed=seed,
        )
        with self._lock:
            before = [len(_native.generator_tokens(self._handle, row)) for row in range(self.batch)]
            _native.generator_generate(self._handle, options)
            after = (_native.generator_tokens(self._handle, row) for row in range(self.batch))
            return [array("i", packed[size:]).tolist() for packed, size in zip(after, before, strict=True)]

    def truncate(self, length: int, row: int = 0) -> None:
        """Keeps at most the first `length` tokens of a row, and their part of the cache."""
        with self._lock:
            _native.generator_truncate(self._handle, row, length)

    def reset(self) -> None:
        """Empties every row."""
        for row in range(self.batch):
            self.truncate(0, row)

    def clone(self) -> Generator:
        """An independent copy, which shares the plan."""
        with self._lock:
            return Generator(_native.generator_clone(self._handle), self.batch, self.device)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the tokens and caches. The file appears whole or not at all."""
        with self._lock:
            _native.generator_save(self._handle, os.fsencode(path))

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Takes what was saved for the same model and batch, on any device. A file that is refused changes nothing."""
        with self._lock:
            _native.generator_restore(self._handle, os.fsencode(path))

    def cancel(self) -> None:
        """From another thread: ends the call in progress with `CancelledError`."""
        _native.generator_cancel(self._handle)
