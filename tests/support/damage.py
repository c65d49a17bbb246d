"""Damaged copies of a model, which must each be refused or run."""

import contextlib

import ferrule
from support.harness import FULL


def damaged_copies(contents, rng):
    for _ in range(3000 if FULL else 150):
        copy = bytearray(contents)
        copy[rng.integers(len(copy))] = rng.choice([0, 1, 2, 127, 255, rng.integers(256)])
        yield bytes(copy[: rng.integers(len(copy))] if rng.random() < 0.1 else copy)


def is_refused(source):
    """It stops short of running, since damage can make a loop endless."""
    with contextlib.suppress(ferrule.Error):
        ferrule.load(source).prepare("reference", memory_limit=2**26)
        return False
    return True
