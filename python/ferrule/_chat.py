"""ferrule chat"""

from __future__ import annotations

import argparse
import itertools
import secrets
import sys
import time
from collections.abc import Iterator
from typing import Any

from ._chat_format import ChatFormat
from ._errors import InputError, LimitError
from ._generator import Generator
from ._model import load
from ._text import as_text, new_tokens, take_prompt

_USUAL_SAMPLING = {"temperature": 0.6, "top_p": 0.9}
_SAMPLING_FLAGS = {"temperature": float, "top_k": int, "top_p": float, "min_p": float, "repetition_penalty": float}
_REPLY_SHARE = 4  # old turns are forgotten to keep one part in so many of the context free


def _note(text: str) -> None:
    print(f"[{text}]", file=sys.stderr, flush=True)


def _show_progress(stage: str, fraction: float) -> None:
    print(f"\r{stage} {fraction:4.0%}\033[K", end="", file=sys.stderr, flush=True)


def _printable(text: str) -> str:
    """A model must not drive the terminal."""
    return "".join(c for c in text if c in "\n\t" or not (c < " " or "\x7f" <= c <= "\x9f"))


class Conversation:
    def __init__(self, generator: Generator, chat: ChatFormat, context: int, system: str | None) -> None:
        self._generator, self._chat, self._context = generator, chat, context
        self._opening = [{"role": "system", "content": system}] if system else []
        self._turns: list[dict[str, str]] = []

    def clear(self) -> None:
        self._turns = []

    def _prompt_for(self, message: dict[str, str]) -> list[int]:
        for dropped in range(0, len(self._turns) + 1, 2):
            prompt = self._chat.encode([*self._opening, *self._turns[dropped:], message])
            if len(prompt) <= self._context - self._context // _REPLY_SHARE:
                break
        if len(prompt) >= self._context:
            raise LimitError(f"that takes {len(prompt)} tokens, and the context holds {self._context}: see --context")
        if dropped:
            _note(
                f"the context of {self._context} tokens is nearly full, so the oldest {dropped} messages are forgotten"
            )
            del self._turns[:dropped]
        return prompt

    def answer(self, text: str, most: int | None, sampling: dict[str, Any]) -> float:
        """Prints the reply as it comes, and gives the tokens a second. What Ctrl-C cuts short stays in the history."""
        message, times, reply = {"role": "user", "content": text}, [], ""
        prompt = self._prompt_for(message)
        room = self._context - len(prompt)

        def timed_tokens() -> Iterator[int]:
            for token in new_tokens(self._generator, min(most or room, room), self._chat.stops, **sampling):
                times.append(time.perf_counter())
                yield token

        try:
            take_prompt(self._generator, prompt)
            for piece in as_text(self._chat.tokenizer, prompt, timed_tokens()):
                reply += piece
                print(_printable(piece), end="", flush=True)
        finally:
            print(flush=True)
            self._turns += [message, {"role": "assistant", "content": reply}]
        if len(times) == room:
            _note(f"the reply ends here, as the context of {self._context} tokens is full: see --context")
        return (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 and times[-1] > times[0] else 0


def _converse(conversation: Conversation, most: int | None, sampling: dict[str, Any], seeds: Iterator[int]) -> None:
    from prompt_toolkit import PromptSession

    session: PromptSession[str] = PromptSession("> ")
    _note("Ctrl-C ends a reply, /clear forgets the conversation, and Ctrl-D leaves")
    while True:
        try:
            text = session.prompt().strip()
            if text == "/clear":
                conversation.clear()
            elif text:
                _note(f"{conversation.answer(text, most, sampling | {'seed': next(seeds)}):.1f} tokens/s")
        except KeyboardInterrupt:
            continue
        except (LimitError, InputError) as error:
            _note(str(error))
        except EOFError:
            return


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", metavar="NAME")
    parser.add_argument("--threads", type=int, metavar="N")
    parser.add_argument("--precision", metavar="P", help="f32, f16 or bf16")
    parser.add_argument("--quantize", metavar="Q", help="round float matrices to int8, fp8, q4_k_m, q6_k, q8_0 or q4_0")
    parser.add_argument("--tokenizer", metavar="SOURCE", help="a folder or hf:OWNER/NAME, in place of the model's own")
    parser.add_argument("--option", action="append", default=[], metavar="KEY=VALUE", help="any other option of a plan")


def plan_arguments(given: argparse.Namespace) -> dict[str, Any]:
    others: dict[str, list[str]] = {}
    for key, _, value in (option.partition("=") for option in given.option):
        others.setdefault(key, []).append(value)
    return {name: getattr(given, name) for name in ("device", "threads", "precision", "quantize")} | others


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "ferrule chat",
        description="Chat with a language model. Input that is no terminal is one message, and gets one reply.",
    )
    parser.add_argument("model", help="a GGUF file, a transformers folder, an ONNX export, or hf:OWNER/NAME[/FILE]")
    parser.add_argument("--system", metavar="TEXT", help="a system message")
    parser.add_argument("--context", type=int, metavar="N", help="tokens to remember (default 4096)")
    parser.add_argument("--max-tokens", type=int, metavar="N", help="in a reply")
    for name, kind in _SAMPLING_FLAGS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="X", help="default: the model's own")
    parser.add_argument("--seed", type=int, metavar="N", help="default: a new one")
    add_model_flags(parser)
    return parser


def main(words: list[str]) -> None:
    given = _parser().parse_args(words)
    model, shows = load(given.model), sys.stderr.isatty()
    chat, decoder = ChatFormat(given.tokenizer or model), model.decoder(given.context)
    plan = decoder.prepare(**plan_arguments(given), progress=_show_progress if shows else None)
    print("\r\033[K" * shows, end="", file=sys.stderr)
    if chat.template is None:
        _note("the model has no chat template, so it continues your text")
    conversation = Conversation(plan.generator(), chat, decoder.properties["decoder.context"], given.system)
    sampling = ({} if "temperature" in chat.sampling else _USUAL_SAMPLING) | chat.sampling
    sampling |= {name: value for name in _SAMPLING_FLAGS if (value := getattr(given, name)) is not None}
    seeds = itertools.count(secrets.randbits(32) if given.seed is None else given.seed)
    if sys.stdin.isatty():
        _converse(conversation, given.max_tokens, sampling, seeds)
    elif text := sys.stdin.buffer.read().decode("utf-8-sig", "replace").strip():
        conversation.answer(text, given.max_tokens, sampling | {"seed": next(seeds)})
    else:
        raise InputError("the input holds no message")
