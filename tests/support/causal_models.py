"""Exports a causal language model of `transformers` to ONNX with past and present pairs, as hubs ship them."""

from pathlib import Path


def export_decoder(module: object, path: Path, *, dynamo: bool = False, opset: int = 18) -> Path:
    """`dynamo` picks PyTorch's newer exporter, which from opset 23 on writes ONNX's Attention operator."""
    import torch
    from transformers import DynamicCache

    config = module.config
    layers, heads = config.num_hidden_layers, config.num_attention_heads
    key_heads = getattr(config, "num_key_value_heads", heads)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // heads

    class Decoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.inner = module

        def forward(self, ids: object, mask: object, positions: object, past: list) -> tuple:
            cache = DynamicCache()
            for layer in range(layers):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.inner(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
            return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    pairs = [f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")]
    past, present = [f"past_key_values.{pair}" for pair in pairs], [f"present.{pair}" for pair in pairs]
    fresh, total = {0: "batch", 1: "sequence"}, {0: "batch", 1: "total"}
    old = {0: "batch", 2: "past"}
    sample = (
        torch.ones(2, 3, dtype=torch.int64),
        torch.ones(2, 8, dtype=torch.int64),
        torch.arange(5, 8).repeat(2, 1),
        [torch.zeros(2, key_heads, 5, head_size) for _ in pairs],
    )
    if dynamo:
        varying = {"dynamic_shapes": (fresh, total, fresh, [old] * len(pairs))}
    else:
        axes = {"input_ids": fresh, "attention_mask": total, "position_ids": fresh, "logits": fresh}
        varying = {
            "dynamic_axes": axes | dict.fromkeys(past, old) | {name: {0: "batch", 2: "total"} for name in present}
        }
    with torch.no_grad():
        torch.onnx.export(
            Decoder().eval(),
            sample,
            path,
            input_names=["input_ids", "attention_mask", "position_ids", *past],
            output_names=["logits", *present],
            opset_version=opset,
            dynamo=dynamo,
            **varying,
        )
    return path
