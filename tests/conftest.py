"""Fixtures for every Python test. The package under test is the one in the build tree."""

import os
import sys
import zlib
from pathlib import Path

import hypothesis
import numpy as np
import pytest

from support.harness import BUILD, FULL, SEED, SHARED, absent_devices, require_device

sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(BUILD / "python"), os.environ.get("PYTHONPATH")]))

hypothesis.settings.register_profile(
    "ferrule",
    max_examples=500 if FULL else 25,
    derandomize=not SEED,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("ferrule")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Drops the repeats of a test for an absent `device` or `gpu`. test_devices.py skips once for each, with why."""

    def can_run(item: pytest.Item) -> bool:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        return not any(given.get(name) == kind for name in ("device", "gpu") for kind in absent_devices())

    config.hook.pytest_deselected(items=[item for item in items if not can_run(item)])
    items[:] = filter(can_run, items)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("full") and not FULL:
        pytest.skip("slow or large: runs under ./dev test --full")


@pytest.fixture(params=["cpu", "opencl", "cuda", "metal"])
def device(request: pytest.FixtureRequest) -> str:
    """Repeats the test on each device that is present."""
    return require_device(request.param)


@pytest.fixture
def rng(request: pytest.FixtureRequest) -> np.random.Generator:
    """Seeded by the test's name and FERRULE_TEST_SEED."""
    return np.random.default_rng(zlib.crc32(f"{SEED}{request.node.name}".encode()))


@pytest.fixture(scope="session")
def shared() -> Path:
    """The folder of third-party cases beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip(f"{SHARED} is absent")
    return SHARED
