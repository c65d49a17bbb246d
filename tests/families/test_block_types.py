"""Each of GGUF's block types against the gguf package, and our own rounding."""

import gguf
import numpy as np
import pytest

import ferrule
from support.checkpoints import PROMPT, TOKENS, checkpoints, relative_error
from support.harness import ferrule_command

Type = gguf.GGMLQuantizationType
DECODABLE = [Type.F32, Type.F16, *gguf.quants._type_traits]
WIDTH, VOCABULARY = 256, 48


def random_rows(kind, rng):
    """Any bits whose values are finite, and neither huge nor tiny."""
    size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    count = VOCABULARY * WIDTH // size
    blocks = rng.integers(0, 256, (count * (400 if kind == Type.NVFP4 else 60), block_bytes), np.uint8)
    with np.errstate(all="ignore"):
        peaks = np.abs(gguf.dequantize(blocks, kind)).max(axis=1)
    return blocks[(peaks > 1e-2) & (peaks < 1e2)][:count].reshape(VOCABULARY, -1)


def write_model(path, kind, rows, **settings):
    """Its layer adds nothing, so the logits are the rows times the norm of the token's own."""
    writer = gguf.GGUFWriter(path, "llama", **settings)
    writer.add_block_count(1)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(0)
    writer.add_tensor("token_embd.weight", rows, raw_dtype=kind)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((WIDTH, WIDTH), np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def logits_after_each(model, **options):
    generator = model.decoder(32).prepare("cpu", **options).generator(batch=VOCABULARY)
    for token in range(VOCABULARY):
        generator.append([token], row=token)
    return generator.logits()


def expected_of(kind, rows):
    values = gguf.dequantize(rows, kind).astype(np.float64)
    return values / np.sqrt((values**2).mean(1, keepdims=True)) @ values.T


@pytest.mark.parametrize("kind", DECODABLE, ids=lambda kind: kind.name)
def test_it_decodes_as_the_gguf_package_does(kind, rng, tmp_path):
    rows = random_rows(kind, rng)
    model = ferrule.load(write_model(tmp_path / "model.gguf", kind, rows))
    assert relative_error(logits_after_each(model, precision="f32"), expected_of(kind, rows)) < 1e-5
    model.save(tmp_path / "model.nnef")
    np.testing.assert_array_equal(logits_after_each(ferrule.load(tmp_path / "model.nnef")), logits_after_each(model))


def test_a_split_file_loads_by_any_part_or_its_folder(rng, tmp_path):
    rows = random_rows(Type.Q4_K, rng)
    write_model(tmp_path / "model.gguf", Type.Q4_K, rows, split_max_tensors=4)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3
    for path in (parts[0], parts[2], tmp_path):
        assert (
            relative_error(logits_after_each(ferrule.load(path), precision="f32"), expected_of(Type.Q4_K, rows)) < 1e-5
        )
    parts[1].unlink()
    with pytest.raises(ferrule.FileError, match="part 2"):
        ferrule.load(parts[0])
    with pytest.raises(ferrule.ModelError, match="has 3 parts"):
        ferrule.load(parts[0].rename(tmp_path / "renamed.gguf"))


# The bounds are a little above the error of rounding normal values to so many even steps.
@pytest.mark.parametrize(
    ("quantize", "kind", "bound"),
    [("q8_0", Type.Q8_0, 5.5e-3), ("int8", Type.Q8_0, 5.5e-3), ("q6_k", Type.Q6_K, 1.9e-2)],
)
def test_rounding_loses_no_more_than_its_bits_must(quantize, kind, bound, rng, tmp_path):
    values = rng.standard_normal((VOCABULARY, WIDTH), np.float32).astype(np.float16)
    model = ferrule.load(write_model(tmp_path / "model.gguf", Type.F16, values))
    assert (
        f"format={kind.name.lower()}" in ferrule_command("dump", tmp_path / "model.gguf", "--quantize", quantize).stdout
    )
    others = ~np.eye(VOCABULARY, dtype=bool)
    error = relative_error(
        logits_after_each(model, quantize=quantize, precision="f32")[others], expected_of(Type.F16, values)[others]
    )
    assert bound / 2 < error / np.sqrt(2) < bound


@pytest.mark.parametrize("form", ["f32", "bf16"])
def test_a_rounded_checkpoint_saves_to_nnef_and_reports_progress(form, tmp_path):
    def logits(model, **options):
        generator = model.decoder(96).prepare("cpu", **options).generator()
        generator.append(TOKENS[:PROMPT])
        return generator.logits()[0]

    reports, folder = [], checkpoints() / "qwen3_moe"
    found = logits(
        model := ferrule.load(folder / form), quantize="q4_k_m", progress=lambda *report: reports.append(report)
    )
    assert 1e-3 < relative_error(found, np.load(folder / "logits.npy")[0]) < 0.3
    assert ("rounding", 1) in reports
    assert reports[-1][0] == "loading"
    model.save(tmp_path / "model.nnef.tar", quantize="q4_k_m")
    np.testing.assert_array_equal(logits(ferrule.load(tmp_path / "model.nnef.tar")), found)
