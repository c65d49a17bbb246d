"""Greedy and sampled generation, batches, limits and text."""

import json
import threading
import time

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ferrule
from support.harness import ferrule_command
from support.llama import ExplicitPast, Llama, with_changed_weight


def started(plan, *prompts, **options):
    generator = plan.generator(len(prompts), **options)
    for row, prompt in enumerate(prompts):
        generator.append(prompt, row)
    return generator


def greedy_by_peer(path, prompt, count):
    peer, tokens = ExplicitPast(onnxruntime.InferenceSession(path)), []
    while len(tokens) < count:
        tokens.append(int(peer.feed(tokens[-1:] or prompt)[-1].argmax()))
    return tokens


@pytest.mark.parametrize("form", ["grouped", "plain"])
def test_a_ragged_batch_generates_what_each_row_would(form, device, tmp_path):
    if device == "opencl" and form != "grouped":
        pytest.skip("the forms give the same kernels")
    path = Llama(form, block=32).save(tmp_path / "model.onnx")
    prompts = [[5, 6, 7, 8, 9, 10, 11], [], [200], [1, 2, 3]]
    expected = [greedy_by_peer(path, prompt, 20) if prompt else [] for prompt in prompts]
    stop = expected[2][3]
    generator = started(ferrule.load(path).decoder(64).prepare(device), *prompts, chunk=4)
    cut = [tokens[: tokens.index(stop) + 1] if stop in tokens[:12] else tokens[:12] for tokens in expected]
    assert generator.generate(12, stop=[stop]) == cut
    assert generator.generate(5) == [whole[len(part) :][:5] for whole, part in zip(expected, cut, strict=True)]


actions = st.tuples(st.sampled_from(["append", "truncate", "generate", "clone"]), st.integers(0, 1), st.integers(0, 6))


@given(st.lists(actions, max_size=9), st.integers(1, 5))
def test_logits_depend_on_the_tokens_alone(plan, steps, chunk):
    generator = started(plan, [1], [2, 3], chunk=chunk)
    for action, row, number in steps:
        if action == "append":
            generator.append(range(10 * number, 11 * number), row)
        elif action == "truncate":
            generator.truncate(number + 1, row)
        elif action == "generate":
            generator.generate(number)
        else:
            original, generator = generator, generator.clone()
            original.reset()
            original.append([9] * 9)
            original.logits()
    for row, logits in enumerate(generator.logits()):
        np.testing.assert_allclose(logits, started(plan, generator.tokens(row)).logits()[0], atol=1e-4)


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1), (5, 1), (0, 0.4), (20, 0.5)])
def test_draws_follow_the_distribution(plan, top_k, top_p):
    generator, temperature = started(plan, *[[7]] * 500), 0.5
    logits = generator.logits()[0].astype(float)
    order = np.argsort(-logits)[: top_k or None]
    weights = np.exp(logits[order] / temperature)
    kept = np.searchsorted(np.cumsum(weights), top_p * weights.sum()) + 1
    expected = np.zeros_like(logits)
    expected[order[:kept]] = weights[:kept] / weights[:kept].sum()

    drawn = generator.generate(1, temperature=temperature, top_k=top_k, top_p=top_p, seed=1)
    counts = np.bincount(np.ravel(drawn), minlength=len(logits))
    assert not counts[expected == 0].any()
    assert np.all(np.abs(counts - 500 * expected) <= 4 * np.sqrt(500 * expected) + 2)


def test_a_seed_decides_the_draws(plan):
    whole = started(plan, [7]).generate(12, temperature=1, seed=3)[0]
    generator = started(plan, [7])
    assert [generator.generate(1, temperature=1, seed=3)[0][0] for _ in whole] == whole
    assert started(plan, [7]).generate(12, temperature=1, seed=4)[0] != whole


def test_a_full_cache_is_an_error_that_loses_nothing(plan):
    generator = started(plan, [1] * 60)
    with pytest.raises(ferrule.LimitError, match="the cache is full"):
        generator.append([1] * 5)
    assert len(generator.tokens()) == 60
    with pytest.raises(ferrule.LimitError, match="context of 64"):
        generator.generate(5)
    ending = generator.tokens()[60:]
    generator.truncate(60)
    assert generator.generate(4) == [ending]


@pytest.mark.parametrize("token", [-1, 300, 2**40])
def test_a_token_outside_the_vocabulary_is_refused(plan, token):
    generator = plan.generator()
    with pytest.raises(ferrule.InputError, match="outside the vocabulary"):
        generator.append([1, token])
    with pytest.raises(ferrule.InputError, match="append a prompt"):
        generator.generate(1)


@pytest.mark.parametrize("options", [{"temperature": -1}, {"top_p": 0}, {"top_k": -1}, {"stop": ["x"]}])
def test_bad_options_are_refused(plan, options):
    with pytest.raises(ferrule.ArgumentError, match=next(iter(options))):
        started(plan, [1]).generate(1, **options)


def test_a_cancelled_generation_can_go_on(tmp_path):
    plan = ferrule.load(Llama(positions=1 << 15).save(tmp_path / "model.onnx")).decoder(1 << 15).prepare("cpu")
    generator, ended = started(plan, [1, 2, 3]), threading.Event()

    def keep_cancelling():
        while not ended.is_set():
            time.sleep(0.005)
            generator.cancel()

    thread = threading.Thread(target=keep_cancelling)
    thread.start()
    try:
        with pytest.raises(ferrule.CancelledError):
            generator.generate()
    finally:
        ended.set()
        thread.join()
    np.testing.assert_allclose(generator.logits(), started(plan, generator.tokens()).logits(), atol=1e-4)


def test_text_comes_in_whole_characters(plan):
    tokenizers = pytest.importorskip("tokenizers")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = [*alphabet, *(f"w{number}" for number in range(300 - len(alphabet)))]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({word: i for i, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    generator = plan.generator()
    for prompt in "naïve", "naïveté":
        pieces = list(ferrule.generate(generator, tokenizer, prompt, max_tokens=50, temperature=1, seed=1))
        assert len(pieces) > 10
        assert prompt + "".join(pieces) == tokenizer.decode(generator.tokens())

    last = generator.tokens()[-1]
    text = "".join(ferrule.generate(generator, tokenizer, prompt, temperature=1, seed=1, stop=[words[last]]))
    assert generator.tokens()[-1] == last
    assert prompt + text == tokenizer.decode(generator.tokens()[:-1])


def test_bench_times_generation(llama):
    words = ["--prompt", 9, "--generate", 4, "--device", "cpu", "--seconds", 0.01, "--json"]
    figures = json.loads(ferrule_command("bench", llama, *words).stdout)
    assert figures["prompt_tokens_per_s"] > 0
    assert figures["generate_tokens_per_s"] == pytest.approx(1e3 / figures["median_ms"], rel=1e-3)


@pytest.mark.parametrize("temperature", [0, 1])
def test_nan_logits_raise_and_the_generator_recovers(llama, plan, device, temperature):
    """The third token generated has a NaN in its embedding, so a GPU meets it in the middle of a burst."""
    expected = started(plan, [5, 6]).generate(3, temperature=temperature)[0]
    model = with_changed_weight(llama, (300, 64), (expected[-1], 0), np.nan)
    generator = started(ferrule.load(model).decoder(64).prepare(device), [5, 6])
    for _ in range(2):
        with pytest.raises(ferrule.InputError, match="the logits hold NaN"):
            generator.generate(12, temperature=temperature)
        assert generator.tokens() == [5, 6, *expected]
    generator.truncate(2)
    assert generator.generate(2, temperature=temperature) == [expected[:2]]
