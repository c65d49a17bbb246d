"""A tokenizer from the tables in a GGUF file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from ._errors import ModelError, UnsupportedError

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"

_SUFFIXES = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _words(letters: str, digits: str) -> str:
    return rf"{_SUFFIXES}|{_LEAD}[{letters}]+|\p{{N}}{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(suffix: str, digits: str) -> str:
    words = rf"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"
    return rf"{words}|\p{{N}}{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


class _Splitting(NamedTuple):
    patterns: tuple[str, ...]
    takes_whole_words: bool = False  # that are in the vocabulary, whatever the merges would make of them
    composes: bool = False  # to Unicode's NFC
    adds_start: bool = False  # unless the file says


# By the names in tokenizer.ggml.pre.
_SPLITTINGS = {
    name: splitting
    for names, splitting in {
        "gpt-2 phi-2": _Splitting((_GPT2,)),
        "smollm starcoder refact": _Splitting((r"\p{N}", _GPT2)),
        "llama-bpe llama3 llama-v3": _Splitting((_words(r"\p{L}", "{1,3}"),), takes_whole_words=True, adds_start=True),
        "dbrx smaug-bpe": _Splitting((_words(r"\p{L}", "{1,3}"),)),
        "qwen2 deepseek-r1-qwen": _Splitting((_words(r"\p{L}", ""),), composes=True),
        "qwen35": _Splitting((_words(r"\p{L}\p{M}", ""),)),
        "tekken pixtral": _Splitting((_cased_words("", ""),), takes_whole_words=True, adds_start=True),
        "gpt-4o": _Splitting((_cased_words(f"{_SUFFIXES}?", "{1,3}"),), takes_whole_words=True),
    }.items()
    for name in names.split()
}


def _listed_merges(table: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The first of a pair may be a space itself."""
    return [(merge[: (at := merge.index(" ", 1))], merge[at + 1 :]) for merge in table["merges"]]


def _merges_by_score(table: Mapping[str, Any], ids: Mapping[str, int]) -> list[tuple[str, str]]:
    """SentencePiece joins the pair that gives the token with the best score."""
    merges = []
    for token, kind, score in zip(table["tokens"], table["token_type"], table["scores"], strict=True):
        for at in range(1, len(token) if kind == _NORMAL else 0):
            if token[:at] in ids and token[at:] in ids:
                merges.append((-score, -at, -len(token), token[:at], token[at:]))
    return [merge[3:] for merge in sorted(merges)]


def _of_bytes(table: Mapping[str, Any], ids: dict[str, int]) -> tuple[Tokenizer, bool]:
    name = table.get("pre", "unstated")
    if name not in _SPLITTINGS:
        raise UnsupportedError(
            f"the tokenizer's way of splitting text, {name!r}, is not supported: name its tokenizer.json"
        )
    splitting = _SPLITTINGS[name]
    tokenizer = Tokenizer(models.BPE(ids, _listed_merges(table), ignore_merges=splitting.takes_whole_words))
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splitting.patterns]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [*splits, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC()] if splitting.composes else [])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer, splitting.adds_start


def _of_characters(table: Mapping[str, Any], ids: dict[str, int]) -> tuple[Tokenizer, bool]:
    merges = _merges_by_score(table, ids) if table["model"] == "llama" else _listed_merges(table)
    tokenizer = Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    leads = table.get("add_space_prefix", table["model"] == "llama")
    tokenizer.normalizer = normalizers.Sequence(
        [*[normalizers.Prepend(_SPACE)] * leads, normalizers.Replace(" ", _SPACE)]
    )
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse(), *[decoders.Strip(" ", 1, 0)] * leads]
    )
    return tokenizer, True


_KINDS = {"gpt2": _of_bytes, "llama": _of_characters, "gemma4": _of_characters}


def _build(table: Mapping[str, Any], architecture: str) -> Tokenizer:
    tokens = table["tokens"]
    tokenizer, adds_start = _KINDS[table["model"]](table, {token: number for number, token in enumerate(tokens)})
    for kind, add in (
        (_CONTROL, tokenizer.add_special_tokens),
        (_UNKNOWN, tokenizer.add_special_tokens),
        (_USER_DEFINED, tokenizer.add_tokens),
    ):
        whole = [
            token for token, own in zip(tokens, table.get("token_type", ()), strict=False) if own == kind and token
        ]
        # Phi-3's marks swallow the white space after them, which GGUF does not record.
        strips = architecture == "phi3" and table["model"] == "llama"
        add(
            [
                AddedToken(
                    token,
                    normalized=False,
                    special=kind != _USER_DEFINED,
                    rstrip=strips and token not in ("<unk>", "<s>", "<|endoftext|>"),
                )
                for token in whole
            ]
        )
    if table.get("add_bos_token", adds_start) and "bos_token_id" in table:
        tokenizer.post_processor = processors.TemplateProcessing(
            "start $A",
            special_tokens=[{"id": "start", "ids": [table["bos_token_id"]], "tokens": [tokens[table["bos_token_id"]]]}],
        )
    return tokenizer


def tokenizer_of(properties: Mapping[str, Any]) -> Tokenizer:
    prefix = "tokenizer.ggml."
    table = {
        key.removeprefix(prefix): value.tolist() if hasattr(value, "tolist") else value
        for key, value in properties.items()
        if key.startswith(prefix)
    }
    if table.get("model") not in _KINDS:
        raise UnsupportedError(
            f"the file's tokenizer is {table.get('model', 'absent')!r}, and not one of {', '.join(_KINDS)}"
        )
    try:
        return _build(table, properties.get("general.architecture", ""))
    except UnsupportedError:
        raise
    except Exception as error:  # the library raises nothing narrower
        raise ModelError(f"the file's tokenizer is damaged: {error!r}") from error
