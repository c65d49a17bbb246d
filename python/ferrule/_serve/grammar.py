"""JSON schemas as masks of tokens, by llguidance."""

from __future__ import annotations

import functools
import json
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from llguidance import LLMatcher, LLTokenizer

from .protocol import Refusal

if TYPE_CHECKING:
    from llguidance._lib import JsonCompileOptions
    from tokenizers import Tokenizer

MOST_SCHEMA_BYTES = 1 << 16
# With free whitespace, a model can fill its whole reply with that.
_SPACING: JsonCompileOptions = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def _schema_text(schema: Mapping[str, Any]) -> str:
    """Options within the schema could make llguidance pass over what it cannot enforce."""
    return json.dumps({key: value for key, value in schema.items() if key != "x-guidance"} | {"x-guidance": _SPACING})


def json_grammar(schema: Mapping[str, Any]) -> str:
    return f"start: %json {_schema_text(schema)}\n"


def call_grammar(tools: Mapping[str, Mapping[str, Any]]) -> str:
    """One call as bare JSON. Each schema is a rule of its own, so that its references keep their root."""
    heads = (json.dumps(f'{{"name": {json.dumps(name)}, "arguments": ') for name in tools)
    rules = (
        f"tool{i}: %json {_schema_text({'type': 'object', **schema})}\n" for i, schema in enumerate(tools.values())
    )
    choices = " | ".join(f'{head} tool{i} "}}"' for i, head in enumerate(heads))
    return f"start: {choices}\n{''.join(rules)}"


class Grammars:
    def __init__(self, tokenizer: Tokenizer, vocabulary: int, stops: Collection[int]) -> None:
        self._tokenizer, self._vocabulary, self._stops = tokenizer, vocabulary, sorted(stops)

    @functools.cached_property
    def tokens(self) -> LLTokenizer:
        """Slow to make, and not for the event loop's thread until it is made."""
        size = max(self._vocabulary, self._tokenizer.get_vocab_size())
        try:
            return LLTokenizer(self._tokenizer.to_str(), n_vocab=size, eos_token=self._stops or None)
        except ValueError as error:
            raise Refusal(400, f"schemas and log-probabilities do not work with this tokenizer: {error}") from None

    def matcher(self, grammar: str, param: str) -> LLMatcher:
        if len(grammar) > MOST_SCHEMA_BYTES:
            raise Refusal(400, f"a schema may have at most {MOST_SCHEMA_BYTES} bytes", param)
        matcher = LLMatcher(self.tokens, LLMatcher.grammar_from_lark(grammar), log_level=0)
        if matcher.is_error():
            raise Refusal(400, f"the schema cannot be enforced: {matcher.get_error().splitlines()[0]}", param)
        return matcher


def next_mask(matcher: LLMatcher, token: int | None) -> bytes:
    if token is not None:
        matcher.consume_token(token)
    mask = matcher.compute_bitmask()
    if matcher.is_error():
        raise Refusal(400, f"the schema cannot be enforced: {matcher.get_error().splitlines()[0]}")
    return mask
