"""A decoder's mask is proved to be causal, however it is spelled, and refused if it differs anywhere in the context."""

import numpy as np
import onnxruntime
import pytest

import ferrule
from support import models
from support.causal_models import export_decoder
from support.llama import ExplicitPast, assert_follows_peer

CONTEXT = 300

# Each makes `shown` [queries, keys] from the positions `i` [queries, 1] and `j` [keys], their difference `age`, and
# the extents `past`, `count` and `total`.
CAUSAL = {
    "comparison": "shown = LessOrEqual(j, i)",
    "window": "near = Less(age, c7)  shown = And(causal, near)",
    "far-window": "near = Less(age, c250)  shown = And(causal, near)",
    "clipped-window": "a = Sub(i, c7)  first = Max(a, c0)  near = GreaterOrEqual(j, first)  shown = And(causal, near)",
    "floats": "f = Cast<to=1>(age)  g = Sign(f)  h = Add(g, unit)  shown = Cast<to=9>(h)",
    "triangle": "size = Shape(age)  all = Expand(yes, size)  shown = Trilu<upper=0>(all, past)",
    "table": """a = Unsqueeze(past, v0)  b = Unsqueeze(total, v0)  r = Slice(band, a, b, v0)
        shown = Slice(r, v0, b, v1)""",
    "two-parts": """r = Range(c0, count, c1)  c = Unsqueeze(r, v1)  square = LessOrEqual(r, c)
        p = Range(c0, past, c1)  d = Add(c, p)  before = GreaterOrEqual(d, c0)
        shown = Concat<axis=1>(before, square)""",
    "running-sum": """sums = CumSum(attention_mask, c1)  row = Squeeze(sums, v0)  k = Sub(row, c1)
        shown = LessOrEqual(k, i)""",
    "hidden-rows-shown": """n = Cast<to=6>(causal)  any = ReduceMax(n, v1)  b = Cast<to=9>(any)  none = Not(b)
        shown = Or(causal, none)""",
}
NOT_CAUSAL = {
    "a-hole": "hit = Equal(j, c77)  row = Equal(i, c250)  hole = And(hit, row)  shown = Xor(causal, hole)",
    "a-far-tap": "near = Less(age, c7)  tap = Equal(age, c77)  row = Equal(i, c77)  t = And(tap, row)"
    "  any = Or(near, t)  shown = And(causal, any)",
    "a-sink": "near = Less(age, c250)  sink = Equal(j, c0)  any = Or(near, sink)  shown = And(causal, any)",
    "one-later-key": "next = Add(i, c1)  hit = Equal(j, next)  row = Equal(i, c77)  t = And(hit, row)"
    "  shown = Or(causal, t)",
    "long-prompts-see-ahead": "long = Greater(count, c77)  shown = Or(causal, long)",
    "a-hole-in-a-table": CAUSAL["table"].replace("band", "holed"),
    "chunks": "a = Div(i, c250)  b = Div(j, c250)  same = Equal(a, b)  shown = And(causal, same)",
}


def masked_decoder(mask):
    rng, band = np.random.default_rng(0), np.tri(CONTEXT, dtype=bool) & ~np.tri(CONTEXT, k=-9, dtype=bool)
    holed = band.copy()
    holed[200, 197] = False
    weights = {"table": (20, 8), "wk": (8, 8), "wv": (8, 8), "head": (8, 20)}
    graph = f"""(int64[1,s] input_ids, int64[1,t] attention_mask, float[1,1,p,8] past_k, float[1,1,p,8] past_v)
        => (float[1,s,20] logits, float[1,1,t,8] keys, float[1,1,t,8] values) {{
        e = Gather(table, input_ids)  x = Unsqueeze(e, v1)  new_k = MatMul(x, wk)  new_v = MatMul(x, wv)
        keys = Concat<axis=2>(past_k, new_k)  values = Concat<axis=2>(past_v, new_v)
        old = Shape(past_k)  past = Gather(old, c2)  new = Shape(x)  count = Gather(new, c2)  total = Add(past, count)
        j = Range(c0, total, c1)  queries = Range(past, total, c1)  i = Unsqueeze(queries, v1)  age = Sub(i, j)
        causal = GreaterOrEqual(age, c0)  {mask}
        kt = Transpose<perm=[0,1,3,2]>(keys)  scores = MatMul(x, kt)  masked = Where(shown, scores, low)
        w = Softmax(masked)  o = MatMul(w, values)  y = Squeeze(o, v1)  logits = MatMul(y, head) }}"""
    return models.model_bytes(
        graph,
        **{name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in weights.items()},
        **{f"c{number}": number for number in (0, 1, 2, 7, 77, 250)},
        **{"v0": [0], "v1": [1], "yes": True, "unit": np.float32(1), "low": np.float32("-inf")},
        **{"band": band, "holed": holed},
    )


@pytest.mark.parametrize("mask", CAUSAL)
def test_a_causal_mask_generates_as_onnx_runtime_runs(mask, rng):
    model = masked_decoder(CAUSAL[mask])
    generator = ferrule.load(model).decoder(CONTEXT).prepare("cpu").generator()
    peer = ExplicitPast(onnxruntime.InferenceSession(model))
    for count in 5, 1, 280, 1, 13:
        generator.append(tokens := rng.integers(0, 20, count).tolist())
        np.testing.assert_allclose(generator.logits()[0], peer.feed(tokens)[-1], atol=1e-5)


@pytest.mark.parametrize("mask", NOT_CAUSAL)
def test_any_other_mask_is_refused(mask):
    with pytest.raises(ferrule.UnsupportedError, match="cannot be proved to be causal"):
        ferrule.load(masked_decoder(NOT_CAUSAL[mask])).decoder(CONTEXT)


def test_only_the_context_counts():
    model = ferrule.load(masked_decoder(NOT_CAUSAL["a-hole"]))
    assert model.decoder(250).properties["decoder.context"] == 250
    with pytest.raises(ferrule.UnsupportedError, match="cannot be proved to be causal"):
        model.decoder(251)


def test_the_longest_context_is_proved():
    assert ferrule.load(masked_decoder(CAUSAL["window"])).decoder(1 << 24).properties["decoder.context"] == 1 << 24


SIZES = {"vocab_size": 320, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
FAMILIES = {
    "gpt2": {},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 6},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 32},
    "mistral": {"num_key_value_heads": 1, "sliding_window": 6},
    "gemma2": {"num_key_value_heads": 1, "head_dim": 16, "sliding_window": 6},
}


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("family", "attention"),
    # transformers has no sdpa for the other two.
    [(family, "eager") for family in FAMILIES] + [(family, "sdpa") for family in ("gpt2", "opt", "mistral")],
)
def test_the_masks_of_transformers(family, attention, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    assert_follows_peer(export_decoder(model, tmp_path / "model.onnx"), "cpu", [11, 1, 1, 4], 1e-4)
