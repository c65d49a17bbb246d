"""OpenAI's client against a real chat model, with transformers for the expected tokens."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import openai
import pydantic
import pytest

from support.servers import CHAT_MODEL, serve

NAME = CHAT_MODEL.rpartition("/")[2]
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/City"}},
    "required": ["city"],
    "additionalProperties": False,
    "$defs": {"City": {"enum": ["Paris", "Zürich"]}},
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "The weather in a city", "parameters": PARAMETERS},
    },
    {"type": "function", "function": {"name": "time", "parameters": {"type": "object", "additionalProperties": False}}},
]
pytestmark = pytest.mark.xdist_group("chat_model")


@pytest.fixture(scope="module")
def server():
    with serve(CHAT_MODEL, "--context", 512, "--device", "cpu", "--threads", 1) as running:
        yield running
        assert "France" not in running.log() and "Traceback" not in running.log()


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.address}/v1", api_key="none", max_retries=0)


def ask(client, messages=QUESTION, **options):
    return client.chat.completions.create(
        **{"model": NAME, "messages": messages, "temperature": 0, "max_tokens": 12} | options
    )


def test_a_reply_and_its_scores_are_those_of_transformers(client):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL[3:])
    model = transformers.AutoModelForCausalLM.from_pretrained(CHAT_MODEL[3:], dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_tensors="pt")
    made = model.generate(
        **prompt, max_new_tokens=12, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    length = prompt["input_ids"].shape[1]
    tokens = made.sequences[0, length:].tolist()

    reply = ask(client, logprobs=True, top_logprobs=3)
    (choice,) = reply.choices
    assert choice.message.content == tokenizer.decode(tokens, skip_special_tokens=True)
    assert (choice.finish_reason, reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
        "stop",
        length,
        len(tokens),
    )
    assert b"".join(bytes(each.bytes) for each in choice.logprobs.content).decode() == choice.message.content
    expected = torch.cat(made.logits[:-1]).log_softmax(1).topk(3).values
    np.testing.assert_allclose(
        [[top.logprob for top in each.top_logprobs] for each in choice.logprobs.content], expected, atol=2e-3
    )
    assert ask(client).usage.prompt_tokens_details.cached_tokens == length // 32 * 32 > 0


def test_streams_and_neighbours_change_no_reply(client):
    options = {"n": 2, "temperature": 1.2, "seed": -5, "max_tokens": 8}
    whole = ask(client, **options)
    assert whole.choices[0].message.content != whole.choices[1].message.content

    def streamed(_):
        chunks = list(ask(client, stream=True, stream_options={"include_usage": True}, **options))
        parts = [
            [choice for chunk in chunks for choice in chunk.choices if choice.index == index] for index in range(2)
        ]
        assert all([bool(part.delta.role) for part in each] == [True] + [False] * (len(each) - 1) for each in parts)
        assert chunks[-1].choices == [] and chunks[-1].usage.total_tokens == whole.usage.total_tokens
        return [("".join(part.delta.content or "" for part in each), each[-1].finish_reason) for each in parts]

    with ThreadPoolExecutor(3) as pool:
        assert (
            list(pool.map(streamed, range(3)))
            == [[(each.message.content, each.finish_reason) for each in whole.choices]] * 3
        )


def test_completions_take_texts_tokens_and_stop_strings(client):
    options = {"model": NAME, "temperature": 0, "max_tokens": 6}
    first, second = client.completions.create(prompt=["1, 2, 3,", "a b c"], logprobs=2, **options).choices
    assert (first.text, first.finish_reason, second.index) == (" 4, 5,", "length", 1)
    assert "".join(first.logprobs.tokens) == first.text and first.logprobs.text_offset[-1] == len(first.text) - 1
    stopped = client.completions.create(prompt="1, 2, 3,", stop=[", 5", "never"], echo=True, **options)
    assert (stopped.choices[0].text, stopped.choices[0].finish_reason, stopped.usage.completion_tokens) == (
        "1, 2, 3, 4",
        "stop",
        5,
    )
    biased = client.completions.create(prompt=[1, 2], logit_bias={"81": 100}, stream=True, **options)
    assert "".join(chunk.choices[0].text for chunk in biased) == "a" * 6


def test_a_schema_is_enforced(client):
    class Answer(pydantic.BaseModel):
        capital: Literal["Paris", "Rome"]
        is_large: bool

    reply = client.chat.completions.parse(
        model=NAME, messages=QUESTION, response_format=Answer, temperature=1.5, n=2, seed=1
    )
    assert all(isinstance(choice.message.parsed, Answer) and choice.finish_reason == "stop" for choice in reply.choices)


def test_a_tool_is_called_and_its_result_is_read(client):
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Weather in Paris?"}]},
    ]
    options = {"model": NAME, "tools": TOOLS, "temperature": 0, "max_tokens": 40}
    with client.chat.completions.stream(
        messages=messages, tool_choice={"type": "function", "function": {"name": "weather"}}, **options
    ) as stream:
        (choice,) = stream.get_final_completion().choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name, json.loads(call.function.arguments)) == (
        "tool_calls",
        "weather",
        {"city": "Paris"},
    )
    required = client.chat.completions.create(messages=messages, tool_choice="required", **options)
    assert (
        required.choices[0].message.tool_calls[0].function.name in ("weather", "time")
        and required.choices[0].message.content is None
    )
    messages += [required.choices[0].message, {"role": "tool", "tool_call_id": call.id, "content": "17 degrees"}]
    assert ask(client, messages, tools=TOOLS, max_tokens=1).usage.prompt_tokens > required.usage.prompt_tokens + 20


def schema(value):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": value}}}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": "France " * 600}]}, "context_length_exceeded"),
        ({"messages": [{"role": "user", "content": "France " * 500_000}]}, "characters"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "file:picture"}}]}]},
            "'text'",
        ),
        ({"temperature": -1}, "temperature"),
        ({"n": 129}, "128"),
        ({"logit_bias": {"99999": 1}}, "outside the vocabulary"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"extra_body": {"chat_template_kwargs": {"bos_token": "x"}}}, "bos_token"),
        (schema({"$ref": "other.json"}), "cannot be enforced"),
        (schema({"type": "array", "uniqueItems": True, "x-guidance": {"lenient": True}}), "cannot be enforced"),
        (schema({"enum": list(range(20000))}), "at most 65536 bytes"),
    ],
)
def test_a_bad_request_is_refused_in_openais_shape(client, options, words):
    with pytest.raises(openai.BadRequestError) as caught:
        ask(client, **options)
    assert words == caught.value.code or words in caught.value.body["message"]
    assert caught.value.type == "invalid_request_error"


def test_the_model_is_listed_and_no_other_answers(client):
    assert [model.id for model in client.models.list()] == [client.models.retrieve(CHAT_MODEL[3:]).id] == [NAME]
    with pytest.raises(openai.NotFoundError, match=NAME):
        ask(client, model="another")
    with pytest.raises(openai.NotFoundError, match="offers chat"):
        client.embeddings.create(model=NAME, input="x")
