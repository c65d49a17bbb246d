"""Two causal networks with seeded weights, exported from PyTorch."""

import math
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

HOP, CHUNK, LEFT_CHUNKS, POSITIONS = 160, 4, 3, 5000


class DilatedStack(nn.Module):
    """Gated causal convolutions with residual and skip paths, over [batch, 1, time]."""

    def __init__(self, width=64, layers=10, repeats=2):
        super().__init__()
        self.first, self.last = nn.Conv1d(1, width, 1), nn.Conv1d(width, 1, 1)
        dilations = [2**layer for layer in range(layers)] * repeats
        self.gates = nn.ModuleList(nn.Conv1d(width, 2 * width, 2, dilation=dilation) for dilation in dilations)
        self.mixes = nn.ModuleList(nn.Conv1d(width, 2 * width, 1) for _ in dilations)

    def forward(self, audio):
        x, skipped = self.first(audio), 0
        for gate, mix in zip(self.gates, self.mixes, strict=True):
            signal, opening = gate(F.pad(x, (gate.dilation[0], 0))).chunk(2, 1)
            residual, skip = mix(signal.tanh() * opening.sigmoid()).chunk(2, 1)
            x, skipped = x + residual, skipped + skip
        return self.last(skipped.relu())


class RelativeAttention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.q, self.k, self.v, self.position, self.out = (nn.Linear(width, width) for _ in range(5))
        self.biases = nn.Parameter(torch.randn(2, heads, 1, width // heads))

    def split(self, x):
        return x.view(x.size(0), -1, self.heads, x.size(2) // self.heads).transpose(1, 2)

    def forward(self, x, distances, hidden):
        batch, length, width = x.shape
        q, k, v = self.split(self.q(x)), self.split(self.k(x)), self.split(self.v(x))
        relative = (q + self.biases[0]) @ self.split(self.position(distances)).transpose(2, 3)
        relative = F.pad(relative, (1, 0)).view(batch, self.heads, -1, length)[:, :, 1:]
        relative = relative.reshape(batch, self.heads, length, -1)[..., :length]
        scores = ((q + self.biases[1]) @ k.transpose(2, 3) + relative) / math.sqrt(self.biases.size(3))
        weights = scores.masked_fill(hidden, -10000.0).softmax(3).masked_fill(hidden, 0.0)
        return self.out((weights @ v).transpose(1, 2).reshape(batch, length, width))


class ConformerLayer(nn.Module):
    def __init__(self, width, heads=4, kernel=9):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(5))
        self.feeds = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width)) for _ in range(2)
        )
        self.attention = RelativeAttention(width, heads)
        self.widen, self.mix = nn.Conv1d(width, 2 * width, 1), nn.Conv1d(width, width, 1)
        self.depthwise = nn.Conv1d(width, width, kernel, groups=width)

    def forward(self, x, distances, hidden, padding):
        x = x + self.feeds[0](self.norms[0](x)) / 2
        x = x + self.attention(self.norms[1](x), distances, hidden)
        y = F.glu(self.widen(self.norms[2](x).transpose(1, 2)), 1).masked_fill(padding.unsqueeze(1), 0.0)
        x = x + self.mix(F.silu(self.depthwise(F.pad(y, (self.depthwise.kernel_size[0] - 1, 0))))).transpose(1, 2)
        return self.norms[4](x + self.feeds[1](self.norms[3](x)) / 2)


class ChunkedConformer(nn.Module):
    """From samples [batch, time] and their lengths to a frame for each 8 hops, and the frames' lengths."""

    def __init__(self, width=64, layers=2, bands=32):
        super().__init__()
        self.register_buffer("window", torch.hann_window(400))
        self.register_buffer("filters", torch.rand(bands, 257) / 257)
        angles = torch.arange(POSITIONS - 1, -POSITIONS, -1.0)[:, None] * torch.logspace(0, -4, width // 2)
        self.register_buffer("distances", torch.cat([angles.sin(), angles.cos()], 1)[None])
        self.subsampling = nn.ModuleList(nn.Conv2d(channels, 16, 3, 2, 1) for channels in (1, 16, 16))
        self.embed = nn.Linear(16 * bands // 8, width)
        self.layers = nn.ModuleList(ConformerLayer(width) for _ in range(layers))

    def encode(self, audio, length):
        spectrum = torch.stft(audio, 512, HOP, 400, self.window, return_complex=False)
        x = (self.filters @ spectrum.square().sum(3) + 2**-24).log().transpose(1, 2).unsqueeze(1)
        length = torch.div(length, HOP, rounding_mode="floor") + 1
        for conv in self.subsampling:
            x, length = conv(x).relu(), torch.floor((length.float() - 1) / 2 + 1).long()
        return self.embed(x.transpose(1, 2).flatten(2)), length

    def forward(self, audio, length):
        x, length = self.encode(audio, length)
        positions = torch.arange(x.size(1))
        is_real = positions.expand(x.size(0), -1) < length.unsqueeze(1)
        chunks = torch.div(positions, CHUNK, rounding_mode="trunc")
        age = chunks.unsqueeze(1) - chunks.unsqueeze(0)
        visible = (age >= 0) & (age <= LEFT_CHUNKS) & is_real.unsqueeze(1) & is_real.unsqueeze(2)
        distances = self.distances[:, POSITIONS - x.size(1) : POSITIONS + x.size(1) - 1]
        for layer in self.layers:
            x = layer(x, distances, ~visible.unsqueeze(1), ~is_real)
        return x, length


def export(module, inputs, axes, outputs, path):
    torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )
    return module


def dilated_stack(path: Path) -> nn.Module:
    torch.manual_seed(0)
    return export(DilatedStack(), {"audio": torch.randn(1, 1, 64)}, {"audio": {2: "S"}}, ["y"], path)


def chunked_conformer(path: Path) -> nn.Module:
    torch.manual_seed(0)
    inputs = {"audio": torch.randn(2, 16000), "length": torch.tensor([16000, 16000])}
    axes = {"audio": {0: "batch", 1: "S"}, "length": {0: "batch"}}
    return export(ChunkedConformer(), inputs, axes, ["y", "y_length"], path)
