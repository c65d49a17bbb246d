"""A sample of PyTorch's own operator samples, through both of its exporters. The sweep lies beside the checkout."""

import subprocess
import sys

import pytest

from support.harness import FULL, sample, sweep_seed


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_exported_operators_agree(shared, exporter):
    from torch.testing._internal.common_methods_invocations import op_db  # which takes seconds

    print(f"FERRULE_TEST_SEED={sweep_seed()}")
    names = sorted({op.full_name for op in op_db if len(op.full_name) > 5})
    # The newer exporter takes a second for each sample, so even a full run draws among the operators.
    drawn = (
        sample(names, 12, sweep_seed()) if exporter == "torchscript" else names[sweep_seed() % 9 :: 9 if FULL else 90]
    )
    options = ["--samples", 12 if FULL else 3] if exporter == "torchscript" else ["--samples", 2, "--dynamo"]
    command = [
        sys.executable,
        shared / "yardstick" / "torch_ops.py",
        "--seed",
        sweep_seed(),
        *options,
        "softplus",
        *drawn,
    ]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
