"""Text in and text out."""

from __future__ import annotations

import operator
import secrets
from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from ._errors import ArgumentError

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from ._generator import Generator

_GPU_TOKENS_AT_ONCE = 8
_UNFINISHED = "\N{REPLACEMENT CHARACTER}"
_LOOK_BEHIND = 8  # tokens: how a token reads depends on those before it, as a leading space does


def take_prompt(generator: Generator, prompt: list[int]) -> None:
    shared = sum(takewhile(bool, map(operator.eq, generator.tokens(), prompt)))
    generator.truncate(shared)
    generator.append(prompt[shared:])


def _stop_token(tokenizer: Tokenizer, stop: int | str) -> int:
    token = tokenizer.token_to_id(stop) if isinstance(stop, str) else stop
    if token is None:
        raise ArgumentError(f"{stop!r} is not one token of the tokenizer")
    return int(token)


class Detokenizer:
    """The text of tokens as they come, in whole characters. Of the special tokens, only `marks` are spelt out."""

    def __init__(self, tokenizer: Tokenizer, prompt: list[int], marks: Collection[int] = ()) -> None:
        self._tokenizer, self._marks = tokenizer, marks
        self._begin(prompt)

    def _begin(self, before: list[int]) -> None:
        self._window = before[-_LOOK_BEHIND:]
        self._told = len(self._tokenizer.decode(self._window))

    def _untold(self, is_all: bool) -> str:
        whole: str = self._tokenizer.decode(self._window)
        text = whole[self._told :]
        if not text or (text.endswith(_UNFINISHED) and not is_all):
            return ""
        self._told = len(whole)
        if len(self._window) >= 2 * _LOOK_BEHIND:  # and not sooner, since that takes a second decoding
            self._begin(self._window)
        return text

    def add(self, tokens: Iterable[int], ends: bool = False) -> str:
        text = ""
        for token in tokens:
            if token in self._marks:
                text += self._untold(True) + str(self._tokenizer.id_to_token(token))
                self._begin([])
            else:
                self._window.append(token)
        return text + self._untold(ends)


def as_text(tokenizer: Tokenizer, prompt: list[int], tokens: Iterable[int]) -> Iterator[str]:
    text = Detokenizer(tokenizer, prompt)
    yield from filter(None, (text.add([token]) for token in tokens))
    yield from filter(None, [text.add([], ends=True)])


def new_tokens(generator: Generator, most: int, stops: Collection[int], **sampling: Any) -> Iterator[int]:
    at_once = 1 if generator.device == "cpu" else _GPU_TOKENS_AT_ONCE
    for done in range(0, most, at_once):
        (tokens,) = generator.generate(min(at_once, most - done), stop=stops, **sampling)
        yield from (token for token in tokens if token not in stops)
        if tokens[-1] in stops:
            return


def generate(
    generator: Generator,
    tokenizer: Tokenizer,
    prompt: str,
    *,
    max_tokens: int = 256,
    stop: Iterable[int | str] = (),
    temperature: float = 0,
    top_k: int = 0,
    top_p: float = 1,
    seed: int | None = None,
    add_special_tokens: bool = True,
) -> Iterator[str]:
    """Yields the text that follows `prompt`, in pieces of whole characters, as it is generated.

    The prompt replaces the generator's tokens, but the beginning that the two share is not run again. So a chat passes
    the whole conversation each turn, and pays for the new part alone.

    Args:
        generator: With a batch of 1.
        tokenizer: The model's, from the `tokenizers` library.
        prompt: The text to continue.
        max_tokens: The most to generate.
        stop: Tokens that end the text and are left out of it, by number or as "<|im_end|>".
        temperature: This, `top_k` and `top_p` are as for `Generator.generate`.
        seed: By default a new one for each call.
        add_special_tokens: Whether the tokenizer adds its own to the prompt. A chat template has them already.
    """
    if generator.batch != 1:
        raise ArgumentError("text is generated for a batch of 1")
    stops = [_stop_token(tokenizer, token) for token in ([stop] if isinstance(stop, str) else stop)]
    chosen_seed = secrets.randbits(32) if seed is None else seed
    prompt_tokens = list(tokenizer.encode(prompt, add_special_tokens=add_special_tokens).ids)
    take_prompt(generator, prompt_tokens)
    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": chosen_seed}
    return as_text(tokenizer, prompt_tokens, new_tokens(generator, max_tokens, stops, **sampling))
