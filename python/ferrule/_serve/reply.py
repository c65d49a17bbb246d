"""Takes a reply's text apart as it comes: stop strings, reasoning and tool calls."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Tools = Mapping[str, Mapping[str, Any]]  # each one's schema of parameters, by name
Call = tuple[str, Any]


class Piece(NamedTuple):
    field: str  # "content", "reasoning_content", or "tool_calls"
    text: str  # of a call, its arguments as JSON
    name: str = ""


def _unsettled(text: str, marks: Collection[str]) -> int:
    """Where the longest end of the text begins that could still grow into a mark."""
    earliest = len(text)
    for mark in marks:
        at = max(len(text) - len(mark), -1)
        while 0 <= (at := text.find(mark[0], at + 1)) < earliest:
            earliest = at if mark.startswith(text[at:]) else earliest
    return earliest


def _first_of(text: str, marks: Collection[str]) -> tuple[int, str | None]:
    """The earliest mark and its place; or how much of the text is sure to be none."""
    found = [(at, -len(mark), mark) for mark in marks if (at := text.find(mark)) >= 0]
    return (min(found)[0], min(found)[2]) if found else (_unsettled(text, marks), None)


class StopStrings:
    def __init__(self, stops: Collection[str]) -> None:
        self._stops, self._held = stops, ""
        self.found = False

    def add(self, text: str, ends: bool) -> str:
        """What comes before a stop string. What may be the start of one is held back."""
        text = self._held + text
        at, stop = _first_of(text, self._stops)
        self.found = stop is not None
        at = len(text) if ends and not self.found else at
        self._held = text[at:]
        return text[:at]


def _json_values(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(strict=False), 0
    while at < len(text):
        value, at = decoder.raw_decode(text, at)
        yield from value if isinstance(value, list) else [value]
        at += len(text[at:]) - len(text[at:].lstrip(" \t\r\n;,"))


def _json_calls(text: str, tools: Tools) -> list[Call]:
    return [(call["name"], call.get("arguments", call.get("parameters", {}))) for call in _json_values(text)]


def _tagged_calls(text: str, tools: Tools) -> list[Call]:
    """JSON, or Qwen3.5's tags, in which only the schema tells a string from a number."""
    if not text.startswith("<function="):
        return _json_calls(text, tools)
    name, _, rest = text.removeprefix("<function=").partition(">")
    arguments = {}
    for parameter in rest.split("<parameter=")[1:]:
        key, _, value = parameter.partition("</parameter>")[0].partition(">")
        value = value.removeprefix("\n").removesuffix("\n")
        kind = tools[name].get("properties", {}).get(key, {}).get("type")
        try:
            arguments[key] = value if kind == "string" else json.loads(value.lower() if kind == "boolean" else value)
        except ValueError:
            arguments[key] = value
    return [(name, arguments)]


def _mistral_calls(text: str, tools: Tools) -> list[Call]:
    if "[ARGS]" not in text:
        return _json_calls(text, tools)
    parts = (call.partition("[ARGS]") for call in text.split("[TOOL_CALLS]"))
    return [(head.partition("[CALL_ID]")[0].strip(), json.loads(arguments)) for head, _, arguments in parts]


def _harmony_calls(text: str, tools: Tools) -> list[Call]:
    head, _, arguments = text.partition("<|message|>")
    return [(re.split(r"[\s<]", head)[0], json.loads(arguments))]


def _gemma_calls(text: str, tools: Tools) -> list[Call]:
    """call:NAME{key:value,...}, with bare keys, and a token for the quotation mark."""
    name, brace, rest = text.removeprefix("call:").partition("{")
    parts = (brace + rest).split('<|"|>')
    parts[0::2] = [re.sub(r"(?<=[{,])\s*([^\s{}\[\],:]+)\s*:", r'"\1":', part) for part in parts[0::2]]
    parts[1::2] = map(json.dumps, parts[1::2])
    return [(name, json.loads("".join(parts)))]


class Section(NamedTuple):
    opener: str
    closer: str | None  # None if it runs to the reply's end; empty for a mark that is only dropped
    read_calls: Callable[[str, Tools], list[Call]] | None = None  # None for reasoning
    sign: str = ""  # the model has this token, or its template this text; the opener by default


HARMONY_ANSWER = "<|channel|>final<|message|>"
TAGGED_CALL = Section("<tool_call>", "</tool_call>", _tagged_calls)
SECTIONS = (
    Section("<think>", "</think>"),
    Section("[THINK]", "[/THINK]"),
    Section("<|channel>thought", "<channel|>", sign="<|channel>"),
    TAGGED_CALL,
    Section("<|tool_call|>", "<|/tool_call|>", _json_calls),
    Section("<|python_tag|>", None, _json_calls),
    Section("[TOOL_CALLS]", None, _mistral_calls),
    Section("<|tool_call>", "<tool_call|>", _gemma_calls),
    *(
        Section(opener, closer, read_calls, "<|channel|>")
        for opener, closer, read_calls in (
            ("<|channel|>analysis<|message|>", "<|end|>", None),
            ("<|channel|>commentary to=functions.", None, _harmony_calls),
            ("<|channel|>analysis to=functions.", None, _harmony_calls),
            (" to=functions.", None, _harmony_calls),
            (HARMONY_ANSWER, "", None),
            ("<|channel|>commentary<|message|>", "", None),
            ("<|start|>assistant", "", None),
            ("<|end|>", "", None),
        )
    ),
)
# Special tokens that the readers above look for within a section.
INNER_MARKS = ("[ARGS]", "[CALL_ID]", "<|constrain|>", '<|"|>')
# Llama 3 calls a tool with bare JSON, as every model does under the grammar of a required call.
_BARE_CALL = Section("", None, _json_calls)
_BARE_OPENINGS = ('{"name"', '{"type": "function"')


class Sections:
    """Whitespace around reasoning and calls is dropped. A call that cannot be read, or of no tool, stays text."""

    def __init__(self, sections: Sequence[Section], tools: Tools, inside: Section | None = None) -> None:
        self._sections = {section.opener: section for section in sections if tools or not section.read_calls}
        self._tools, self._inside = tools, inside
        self._held, self._call, self._has_begun = "", "", False

    def add(self, text: str, ends: bool) -> list[Piece]:
        pieces: list[Piece] = []
        self._held += text
        while self._advance(pieces, ends):
            pass
        if ends:
            self._close(pieces)
        return pieces

    def _advance(self, pieces: list[Piece], ends: bool) -> bool:
        """Takes the text up to the next mark. False if there is none yet."""
        inside = self._inside
        if not self._has_begun:
            self._held = self._held.lstrip()
            if self._tools and not inside and self._held.startswith(_BARE_OPENINGS):
                inside = self._inside = _BARE_CALL
            elif self._tools and not inside and not ends and _unsettled(self._held, _BARE_OPENINGS) == 0:
                return False
        marks = ([inside.closer] if inside.closer else []) if inside else self._openers()
        at, mark = _first_of(self._held, marks)
        text = self._held if ends and not mark else self._held[:at]
        if inside and inside.read_calls:
            self._call += text
        elif said := text if ends and not mark else text.rstrip():
            pieces.append(Piece("reasoning_content" if inside else "content", said))
        if not mark and not ends and not (inside and inside.read_calls):
            text = text.rstrip()
        self._has_begun |= bool(text)
        self._held = self._held[len(text) + len(mark or "") :]
        if mark and inside:
            self._close(pieces)
        elif mark:
            section = self._openers()[mark]
            self._inside, self._has_begun = None if section.closer == "" else section, False
        return mark is not None

    def _openers(self) -> dict[str, Section]:
        """At the start of a part, whitespace is already gone."""
        return self._sections if self._has_begun else {key.lstrip(): each for key, each in self._sections.items()}

    def _close(self, pieces: list[Piece]) -> None:
        section, text = self._inside, self._call
        self._inside, self._call, self._has_begun = None, "", False
        if not section or not section.read_calls:
            return
        try:
            calls = section.read_calls(text.strip(), self._tools)
            is_sound = all(name in self._tools and isinstance(arguments, dict) for name, arguments in calls)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            calls, is_sound = [], False
        if calls and is_sound:
            pieces += (
                Piece("tool_calls", json.dumps(arguments, ensure_ascii=False), name) for name, arguments in calls
            )
        else:
            pieces.append(Piece("content", section.opener + text))
