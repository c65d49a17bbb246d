"""PyTorch's CUDA tensors go in and come out without touching the host, in the order of their streams."""

import numpy as np
import pytest

import ferrule
from support import models
from support.harness import require_device

BUSY_CYCLES = 100_000_000  # about 50 ms: work that is not ordered after it reads stale memory


@pytest.fixture(scope="module")
def torch():
    require_device("cuda")
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def plan(torch):
    return ferrule.load(models.dense()).prepare("cuda", strict_device=True)


@pytest.mark.parametrize("on_callers_stream", [False, True])
def test_a_late_input_on_another_stream(torch, plan, rng, on_callers_stream):
    stream = torch.cuda.Stream()
    state = plan.state(stream.cuda_stream if on_callers_stream else None)
    for _ in range(3):  # launched, recorded, replayed
        values = rng.normal(size=(1000, 4)).astype(np.float32)
        source, x = torch.from_numpy(values).cuda(), torch.zeros(1000, 4, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(BUSY_CYCLES)
            x.copy_(source)
            y = state.run({"x": x})["y"]
            same_stream = torch.from_dlpack(y) + 0
        default_stream = torch.from_dlpack(y) + 0
        torch.cuda.synchronize()
        for found in (same_stream, default_stream):
            np.testing.assert_allclose(found.cpu().numpy(), models.dense_result(values), atol=1e-5)


def test_an_output_waits_for_its_earlier_reader(torch, plan):
    x, target = torch.ones(1000, 4, device="cuda"), torch.zeros(1000, 3, device="cuda")
    plan.run({"x": x})
    torch.cuda._sleep(BUSY_CYCLES)
    before = target + 0
    plan.run({"x": np.ones((1000, 4), np.float32)}, out={"y": target})
    assert not before.any()
    np.testing.assert_allclose(target.cpu().numpy(), models.dense_result(np.ones((1000, 4))), atol=1e-5)


def test_a_result_outlives_its_last_queued_reader(torch, plan):
    x = torch.ones(1000, 4, device="cuda")
    zeros = torch.zeros_like(x)
    torch.cuda.synchronize()  # the stream below does not wait for the one that fills them
    with torch.cuda.stream(torch.cuda.Stream()):
        y = torch.from_dlpack(plan.run({"x": x})["y"])
        torch.cuda._sleep(BUSY_CYCLES)
        late = y + 0
    del y
    plan.run({"x": zeros})
    torch.cuda.synchronize()
    np.testing.assert_allclose(late.cpu().numpy(), models.dense_result(np.ones((1000, 4))), atol=1e-5)


def test_nothing_passes_through_the_host(torch, plan):
    x, target = torch.ones(4, 1000, device="cuda").T, torch.empty(1000, 3, device="cuda")
    plan.run({"x": x})
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        y = plan.run({"x": x})["y"]
        shared = torch.from_dlpack(y)
        plan.run({"x": x}, out={"y": target})
    events = [event.name for event in profile.events()]
    assert any("ferrule" in name for name in events), events
    assert not any("HtoD" in name or "DtoH" in name for name in events), events
    assert shared.data_ptr() == torch.from_dlpack(y).data_ptr()
    for found in (shared, target):
        np.testing.assert_allclose(found.cpu().numpy(), models.dense_result(np.ones((1000, 4))), atol=1e-5)
