"""Host allocations that fail, from loading a model of each format to running it."""

import subprocess
import sys

import pytest

from support.harness import BUILD
from support.samples import FORMATS, samples, written


@pytest.mark.skipif(sys.platform == "darwin", reason="Apple's linker cannot wrap the allocator")
@pytest.mark.parametrize("name", FORMATS)
def test_any_allocation_may_fail(name, tmp_path):
    model = written(samples(tmp_path)[name], tmp_path / name)
    subprocess.run([BUILD / "tests" / "faults_sweep_files", model], check=True)
