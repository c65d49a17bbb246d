"""An ONNX decoder with GroupQueryAttention, evaluated by PyTorch in float32: an oracle that is quick at 4000 tokens."""

from pathlib import Path

import onnx
import torch
from torch import Tensor
from torch.nn import functional


def rms_norm(x: Tensor, gain: Tensor, epsilon: float = 1e-5, **_: object) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon) * gain


def four_bit_product(x: Tensor, codes: Tensor, scales: Tensor, **_: object) -> Tensor:
    levels = torch.stack([codes & 15, codes >> 4], -1).flatten(2).float() - 8
    return x @ (levels * scales.view(len(codes), -1, 1)).flatten(1).T


def attention(*operands: Tensor, num_heads: int, **_: object) -> Tensor:
    q, k, v = (x.unflatten(1, (-1, operands[0].shape[1] // num_heads)).transpose(0, 1) for x in operands[:3])
    cos, sin = (table[: q.shape[1]] for table in operands[7:9])

    def rotated(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    y = functional.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True, enable_gqa=True)
    return y.transpose(0, 1).flatten(1)


OPERATORS = {
    "Add": torch.add,
    "Gather": lambda table, tokens: table[tokens],
    "GroupQueryAttention": attention,
    "Identity": lambda x: x,
    "MatMul": torch.matmul,
    "MatMulNBits": four_bit_product,
    "Mul": torch.mul,
    "RMSNormalization": rms_norm,
    "Sigmoid": torch.sigmoid,
    "SimplifiedLayerNormalization": rms_norm,
    "SkipSimplifiedLayerNormalization": lambda x, skip, gain, **more: (
        rms_norm(x + skip, gain, **more),
        0,
        0,
        x + skip,
    ),
}


def logits_of(path: Path, tokens: list[int], device: str) -> Tensor:
    """After each of the tokens. Nodes that only measure the mask are passed over."""
    graph, values = onnx.load(path).graph, {"input_ids": torch.tensor(tokens, device=device)}
    for weights in graph.initializer:
        x = torch.tensor(onnx.numpy_helper.to_array(weights), device=device)
        values[weights.name] = x.float() if x.is_floating_point() else x
    for node in graph.node:
        if node.input[0] in values:
            attributes = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
            results = OPERATORS[node.op_type](*map(values.get, node.input), **attributes)
            values.update(zip(node.output, results if isinstance(results, tuple) else [results], strict=False))
    return values["logits"]
