"""Keyword arguments as the "key=value" strings of ferrule.h."""

import os
from collections.abc import Iterable, Iterator, Mapping


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(str, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _values(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (f"{name}={_text(item)}" for name, item in value.items())
    elif isinstance(value, Iterable) and not isinstance(value, str):
        yield from map(_text, value)
    elif value is not None:
        yield _text(value)


def encode_options(**options: object) -> tuple[bytes, ...]:
    """None leaves a key out, a list repeats it, and a dict repeats it with NAME=VALUE."""
    pairs = (f"{key}={text}" for key, value in options.items() for text in _values(value))
    return tuple(pair.encode(errors="surrogateescape") for pair in pairs)
