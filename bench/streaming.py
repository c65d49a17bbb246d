"""Races a dilated stack's pulse against tract's, and checks that time and memory stay flat over a million frames.

Needs torch and tract. Both engines are called from Python, on one thread.
"""

import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import tract

import ferrule
from _race import race

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import speech_models

PULSES_IN_A_TURN = 50


def race_tract(path: Path, pulse: int) -> None:
    audio = np.random.default_rng(0).normal(size=(1, 1, pulse)).astype(np.float32)
    theirs = tract.onnx().load(str(path)).into_model()
    theirs.transform(tract.Pulse(pulse, symbol="S"))
    their_state = theirs.into_runnable().spawn_state()
    our_state = ferrule.load(path).pulse(pulse).prepare("cpu", threads=1).state()

    def ours() -> np.ndarray:
        return np.concatenate([our_state.run({"audio": audio})["y"] for _ in range(PULSES_IN_A_TURN)])

    def tracts() -> np.ndarray:
        return np.concatenate([their_state.run([audio])[0].to_numpy() for _ in range(PULSES_IN_A_TURN)])

    times = race({"tract": tracts, "ferrule": ours}, tolerance=1e-4)
    slow, fast = (1e3 * times[name] / PULSES_IN_A_TURN for name in ("tract", "ferrule"))
    print(f"pulse {pulse:3}: tract {slow:7.1f} us, ferrule {fast:7.1f} us, {slow / fast:.2f} times as fast")


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def endure(name: str, model: ferrule.Model, piece: np.ndarray, frames: int) -> None:
    """Four equal parts, of which the second and third are silence, in which values decay into denormals."""
    stream = model.prepare("cpu", threads=1).stream()
    for audio in (piece, 0 * piece, 0 * piece, piece):
        pushes, start = frames // 4 // piece.shape[-1], time.process_time()
        for _ in range(pushes):
            stream.push({"audio": audio})
            assert np.isfinite(stream.pull()["y"]).all()
        each = 1e6 * (time.process_time() - start) / pushes
        print(
            f"{name}, {'noise' if audio.any() else 'silence':7}: {each:7.1f} us a pulse, {resident_megabytes():.1f} MB"
        )


def main() -> None:
    warnings.simplefilter("ignore")
    noise = np.random.default_rng(0).normal(size=5120).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        stack, conformer = Path(folder, "stack.onnx"), Path(folder, "conformer.onnx")
        speech_models.dilated_stack(stack)
        speech_models.chunked_conformer(conformer)
        for pulse in (1, 16, 160):
            race_tract(stack, pulse)
        endure("dilated stack", ferrule.load(stack).pulse(16), noise[None, None, :16], 10**6)
        pulsed = ferrule.load(conformer).pulse(5120, length="length")
        endure("conformer", pulsed, noise[None], 10**6 * speech_models.HOP)


if __name__ == "__main__":
    main()
