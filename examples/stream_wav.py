"""Runs a causal model over a 16-bit WAV file a chunk at a time, as if it came from a microphone.

The model's first input is the samples, from -1 to 1, with time as its last axis. Its first output is saved.
"""

import argparse
import wave
from pathlib import Path

import numpy as np

import ferrule


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("wav")
    parser.add_argument("output", type=Path, help="an npy file")
    parser.add_argument("--pulse", type=int, default=160, help="samples in each run of the model")
    parser.add_argument("--chunk", type=int, default=512, help="samples in each read, of any number")
    parser.add_argument("--length", help="an input that holds the number of samples")
    arguments = parser.parse_args()

    model = ferrule.load(arguments.model).pulse(arguments.pulse, length=arguments.length)
    source, result = model.inputs[0], model.outputs[0].name
    stream = model.prepare().stream()
    print(f"'{result}' trails the input by {stream.delays[result]} frames")

    frames = []
    with wave.open(arguments.wav) as file:
        if file.getsampwidth() != 2:
            parser.error("the samples must have 16 bits")
        while chunk := file.readframes(arguments.chunk):
            samples = np.frombuffer(chunk, np.int16).reshape(-1, file.getnchannels()).mean(1) / 32768
            stream.push({source.name: np.array(samples, ndmin=len(source.shape or ()))})
            frames.append(stream.pull()[result])
    stream.flush()
    np.save(arguments.output, np.concatenate([*frames, stream.pull()[result]], stream.axes[result]))


if __name__ == "__main__":
    main()
