"""A reply comes apart in the same way however its text is cut. The forms are those of each family's chat template."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule._serve.reply import SECTIONS, Sections, StopStrings

TOOLS = {"f": {"properties": {"a": {"type": "integer"}, "s": {"type": "string"}}}, "g": {}}
F, G = ("f", {"a": 1, "s": "2"}), ("g", {})
CALL = '{"name": "f", "arguments": {"a": 1, "s": "2"}}'
CASES = [
    ("  a < b, <thin> and {\n", "a < b, <thin> and {\n", "", []),
    ("<think>\nhm <b>\n</think>\n\nYes.", "Yes.", "hm <b>", []),
    ("<think>cut short", "", "cut short", []),
    ("[THINK]hm[/THINK]Yes.", "Yes.", "hm", []),
    ("<|channel>thought\nhm\n<channel|>Yes.", "Yes.", "hm", []),
    (f'So:\n<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{{"name": "g"}}</tool_call>\n', "So:", "", [F, G]),
    (
        "<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>\n<parameter=s>\n2\n</parameter>\n</function>\n</tool_call>",
        "",
        "",
        [F],
    ),
    (CALL.replace("arguments", "parameters"), "", "", [F]),
    (f'<|python_tag|>{CALL}; {{"name": "g", "parameters": {{}}}}', "", "", [F, G]),
    (f"[TOOL_CALLS] [{CALL}]", "", "", [F]),
    ('[TOOL_CALLS]f[ARGS]{"a": 1, "s": "2"}[TOOL_CALLS]g[ARGS]{}', "", "", [F, G]),
    (f"<|tool_call|>[{CALL}]<|/tool_call|>", "", "", [F]),
    ('<|tool_call>call:f{a:1,s:<|"|>2<|"|>}<tool_call|>', "", "", [F]),
    ("<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>Yes.", "Yes.", "hm", []),
    (
        "<|channel|>analysis<|message|>hm<|end|><|start|>assistant"
        '<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"a": 1, "s": "2"}',
        "",
        "hm",
        [F],
    ),
    ("<|start|>assistant to=functions.g<|channel|>commentary json<|message|>{}", "", "", [G]),
    ('{"name": "Ada", "age": 36}', '{"name": "Ada", "age": 36}', "", []),
    ('<tool_call>{"name": "f", "argu', '<tool_call>{"name": "f", "argu', "", []),
]


def cut(text, places):
    ends = [0, *sorted(place % (len(text) + 1) for place in places), len(text)]
    return [(text[start:end], index == len(ends) - 2) for index, (start, end) in enumerate(itertools.pairwise(ends))]


@pytest.mark.parametrize(("text", "content", "reasoning", "calls"), CASES)
@given(places=st.lists(st.integers(0, 200)) | st.just(range(200)))
def test_sections(text, content, reasoning, calls, places):
    sections = Sections(SECTIONS, TOOLS)
    pieces = [piece for part in cut(text, places) for piece in sections.add(*part)]
    assert "".join(piece.text for piece in pieces if piece.field == "content") == content
    assert "".join(piece.text for piece in pieces if piece.field == "reasoning_content") == reasoning
    assert [(piece.name, json.loads(piece.text)) for piece in pieces if piece.field == "tool_calls"] == calls


def test_without_tools_a_call_is_text_and_a_prompt_may_open_the_reasoning():
    pieces = Sections(SECTIONS, {}, SECTIONS[0]).add(f"hm</think><tool_call>{CALL}</tool_call>", True)
    assert [piece.text for piece in pieces] == ["hm", f"<tool_call>{CALL}</tool_call>"]


@given(st.text("ab", max_size=20), st.lists(st.text("ab", min_size=1, max_size=4), max_size=3))
def test_a_reply_ends_where_a_stop_string_is_first_whole(text, stops):
    watcher, said = StopStrings(stops), ""
    for part in cut(text, range(len(text))):
        said += "" if watcher.found else watcher.add(*part)
    ends = [(text.find(stop) + len(stop), text.find(stop)) for stop in stops if stop in text]
    assert (said, watcher.found) == ((text[: min(ends)[1]], True) if ends else (text, False))
