"""The engine against generators that run each request alone, and against NumPy for what only it has."""

import random
import threading

import numpy as np
import pytest

import ferrule
from support.harness import FULL, SEED
from support.llama import Llama

VOCABULARY, CONTEXT = Llama.vocabulary, 160
TOLERANCE = 1e-4  # of a log-probability: the rows beside a request may change its last bits


def prepared(path, device="cpu"):
    return ferrule.load(path).decoder(CONTEXT).prepare(device, threads=1)


@pytest.fixture(scope="module")
def roomy(llama):
    return prepared(llama)


def alone(plan, prompt, count, **sampling):
    generator = plan.generator()
    generator.append(prompt)
    return generator.generate(count, **sampling)[0]


def logprobs_alone(plan, tokens):
    generator = plan.generator()
    generator.append(tokens)
    logits = generator.logits()[0].astype(float)
    return logits - np.logaddexp.reduce(logits)


def run_out(engine):
    events = []
    while engine.figures()["running"] + engine.figures()["waiting"]:
        events += engine.step()
    return events


def drive(engine, chance):
    """Requests come at random, many with one of two openings, and some are cancelled. Gives each with its events."""
    openings = [[chance.randrange(VOCABULARY) for _ in range(length)] for length in (70, 40)] + [[]]
    requests, events = {}, []
    while len(requests) < 24:
        if chance.random() < 0.4:
            prompt = chance.choice(openings) + [chance.randrange(VOCABULARY) for _ in range(chance.randint(1, 30))]
            options = {
                "temperature": chance.choice([0, 0.3]),
                "seed": len(requests),
                "stop": [chance.randrange(VOCABULARY)],
            }
            count = chance.randint(1, CONTEXT - len(prompt))
            requests[engine.submit(prompt, count, logprobs=True, **options)] = prompt, count, options
        if requests and chance.random() < 0.08:
            engine.cancel(chance.choice(list(requests)))
        events += engine.step()
    events += run_out(engine)
    return [(*request, [event for event in events if event.request == number]) for number, request in requests.items()]


@pytest.mark.parametrize("speculation", ["none", "ngrams", "draft"])
@pytest.mark.parametrize("window", [0, 40])
def test_each_request_gets_what_it_would_alone(quick_device, window, speculation, tmp_path):
    plan = prepared(Llama(window=window).save(tmp_path / "model.onnx"), quick_device)
    draft = plan.model.prepare("cpu", threads=1, quantize="q4_0") if speculation == "draft" else None
    preemptions = cached = accepted = 0
    for round_ in range(12 if FULL and quick_device == "cpu" else 2):
        shares = round_ % 2 == 0
        engine = plan.engine(
            5, chunk=48, cache_tokens=CONTEXT, share_prefixes=shares, draft=draft, drafts=3 * (speculation != "none")
        )
        for prompt, count, options, events in drive(engine, random.Random(f"{SEED}{round_}")):
            assert [event.ending for event in events[:-1]] == [None] * (len(events) - 1)
            tokens, expected = (
                [event.token for event in events if event.token is not None],
                alone(plan, prompt, count, **options),
            )
            assert tokens == (expected[: len(tokens)] if events[-1].ending == "cancelled" else expected)
            assert events[-1].ending in ("cancelled", "stop" if expected[-1] in options["stop"] else "limit")
            if tokens:
                last, logprobs = events[len(tokens) - 1], logprobs_alone(plan, prompt + tokens[:-1])
                np.testing.assert_allclose(
                    [last.logprob, *(value for _, value in last.best)],
                    [logprobs[last.token], *np.sort(logprobs)[:-21:-1]],
                    atol=TOLERANCE,
                )
                cached += last.cached_tokens
        figures = engine.figures()
        assert figures["cache_live_tokens"] == 0
        assert shares or figures["cache_free_tokens"] == figures["cache_tokens"]
        assert len(engine.generate([[1] * (CONTEXT - 1)])[0]) == 1  # what is kept for its prefix gives way
        preemptions, accepted = preemptions + figures["preemptions"], accepted + figures["accepted"]
    assert cached and (preemptions or window)
    assert (accepted > 0) == (speculation != "none")


def test_a_draft_model_leaves_the_distribution_and_saves_steps(roomy, tmp_path):
    """The second token is the first that is guessed. The first is held by its bias."""
    count, sampling = 600, {"temperature": 0.5, "top_k": 6}
    for draft, least in ((prepared(Llama(seed=1).save(tmp_path / "other.onnx")), 0), (roomy, count)):
        engine = roomy.engine(64, draft=draft)
        replies = np.array(engine.generate([[7, 8]] * count, 3, **sampling))
        assert engine.figures()["guessed"] == count and engine.figures()["accepted"] >= least
        first = np.bincount(replies[:, 0]).argmax()
        seconds = replies[replies[:, 0] == first, 1]
        logprobs = logprobs_alone(roomy, [7, 8, first])
        expected = np.exp(logprobs / 0.5) * (logprobs >= np.sort(logprobs)[-6])
        expected *= len(seconds) / expected.sum()
        assert np.all(
            np.abs(np.bincount(seconds, minlength=VOCABULARY) - expected) <= 4 * np.sqrt(expected) + 2 * (expected > 0)
        )


def test_penalties_and_biases_are_each_requests_own(roomy):
    engine, prompt = roomy.engine(), [3, 1, 4, 1, 5]
    cases = [
        {"presence_penalty": 1.5},
        {"frequency_penalty": -0.4},
        {"bias": {9: 2.5, 3: -np.inf}, "frequency_penalty": 0.7},
        {},
    ]
    numbers = [engine.submit(prompt, 12, **case) for case in cases]
    events = run_out(engine)
    for number, case in zip(numbers, cases, strict=True):
        drawn = []
        for _ in range(12):
            logits, counts = logprobs_alone(roomy, prompt + drawn), np.bincount(drawn, minlength=VOCABULARY)
            logits -= case.get("presence_penalty", 0) * (counts > 0) + case.get("frequency_penalty", 0) * counts
            for token, bias in case.get("bias", {}).items():
                logits[token] += bias
            drawn.append(int(logits.argmax()))
        assert [event.token for event in events if event.request == number] == drawn


def test_a_masked_request_waits_and_holds_up_no_other(roomy):
    engine = roomy.engine()
    masked, free = engine.submit([1, 2], masked=True), engine.submit([1, 2], 3)
    assert [event.request for _ in range(9) for event in engine.step()] == [free] * 3
    tokens = [1, 2]
    for allowed in ([5, 299], [17], []):
        engine.allow(masked, np.packbits(np.isin(np.arange(VOCABULARY), allowed), bitorder="little").tobytes())
        (event,) = engine.step() + engine.step()
        assert event.token == max(allowed, key=logprobs_alone(roomy, tokens).__getitem__, default=None)
        tokens.append(event.token)
    assert event.ending == "no_token"
    with pytest.raises(ferrule.ArgumentError, match="a bit for each"):
        engine.allow(masked, b"\xff")


@pytest.mark.parametrize(
    ("prompt", "options", "words"),
    [
        ([], {}, "at least one token"),
        ([VOCABULARY], {}, "outside the vocabulary"),
        ([1] * CONTEXT, {}, "no room"),
        ([1], {"max_tokens": 0}, "max_tokens"),
        ([1], {"bias": {VOCABULARY: 1}}, "outside the vocabulary"),
        ([1], {"bias": {1: np.nan}}, "TOKEN=NUMBER"),
        ([1], {"presence_penalty": np.inf}, "finite"),
    ],
)
def test_a_bad_request_is_refused_at_once(roomy, prompt, options, words):
    engine = roomy.engine()
    with pytest.raises(ferrule.Error, match=words):
        engine.submit(prompt, **options)
    assert engine.figures()["waiting"] == 0


def test_generate_leaves_nothing_behind_after_a_bad_prompt(roomy):
    engine = roomy.engine(2)
    with pytest.raises(ferrule.InputError):
        engine.generate([[1], [2], [3], [-1]], 5)
    assert engine.generate([[1], [2]], 5, temperature=1, seed=4) == [
        alone(roomy, [i + 1], 5, temperature=1, seed=4 + i) for i in range(2)
    ]


def test_prompts_join_a_busy_batch(quick_device, llama):
    """On CUDA such steps are padded, and take the last step's tokens on the device."""
    plan, chance = prepared(llama, quick_device), random.Random(SEED)
    engine = plan.engine(12, chunk=80)
    requests = [([chance.randrange(VOCABULARY) for _ in range(chance.randint(1, 9))], 2 + i % 5) for i in range(30)]
    numbers = [engine.submit(*request) for request in requests]
    events = run_out(engine)
    for number, request in zip(numbers, requests, strict=True):
        assert [event.token for event in events if event.request == number] == alone(plan, *request)


def test_a_share_of_the_memory_bounds_the_cache(roomy):
    assert roomy.engine(8).figures()["cache_tokens"] == 8 * CONTEXT
    assert roomy.engine(8, memory_share=1e-9).figures()["cache_tokens"] == CONTEXT


def test_threads_submit_and_collect_while_one_runs(roomy):
    engine, prompts = roomy.engine(3), {}
    runner = threading.Thread(target=engine.run)
    submitters = [threading.Thread(target=lambda i=i: prompts.update({engine.submit([i], 20): [i]})) for i in range(12)]
    for thread in (runner, *submitters):
        thread.start()
    events = []
    while sum(event.ending is not None for event in events) < 12:
        events += engine.collect(wait=True)
    engine.stop()
    for thread in (runner, *submitters):
        thread.join()
    assert engine.collect(wait=True) == []
    for number, prompt in prompts.items():
        assert [event.token for event in events if event.request == number] == alone(roomy, prompt, 20)
