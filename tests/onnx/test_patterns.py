"""RegexFullMatch, against ONNX Runtime's RE2."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from support.onnx_models import assert_like_peer, one_node, run

STRINGS = np.array(
    ["".join(chars) for length in range(4) for chars in itertools.product("ab1 é\n-", repeat=length)], object
)
ATOMS = [
    "a",
    "b",
    "é",
    ".",
    r"\d",
    r"\W",
    r"\s",
    "[a-b1]",
    "[^a\\d]",
    "[]a-]",
    r"[\Sa]",
    r"\-",
    r"\n",
    "^",
    "$",
    r"\b",
    "",
]
PATTERNS = st.recursive(
    st.sampled_from(ATOMS),
    lambda part: st.one_of(
        st.lists(part, min_size=2, max_size=3).map("".join),
        st.lists(part, min_size=2, max_size=3).map("|".join),
        st.builds("(?:{}){}".format, part, st.sampled_from(["", "*", "+", "?", "*?", "{2}", "{0}", "{1,2}", "{2,}"])),
    ),
    max_leaves=8,
)


@settings(max_examples=max(settings().max_examples, 150))
@given(PATTERNS)
def test_patterns(pattern):
    assert_like_peer("cpu", *one_node("RegexFullMatch", [STRINGS], pattern=pattern))


def test_a_pattern_with_more_states_than_are_remembered():
    strings = np.array(["".join(chars) for chars in itertools.product("ab", repeat=11)], object)
    assert_like_peer("cpu", *one_node("RegexFullMatch", [strings], pattern="[ab]*a[ab]{9}"))


@pytest.mark.parametrize(
    "pattern", ["(a", "a)", "[a", "*a", "a{3,2}", "\\", r"\pL", "(?i)a", "[[:alpha:]]", "(a{999}){999}"]
)
def test_a_pattern_that_is_malformed_or_unsupported_is_refused(pattern):
    with pytest.raises(ferrule.Error, match="the pattern"):
        run(*one_node("RegexFullMatch", [STRINGS], pattern=pattern))
