"""The bodies of OpenAI's requests. A field that we lack is refused if it would change the reply, and else ignored."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

MOST_CHOICES = 128
_Stop = Annotated[str, Field(max_length=256)]
_Count = Annotated[int, Field(ge=1, lt=2**63)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]


class _Body(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class StreamOptions(_Body):
    include_usage: bool | None = None


class NamedSchema(_Body):
    schema_: dict[str, Any] = Field(alias="schema")


class ResponseFormat(_Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


class Sampled(_Body):
    model: str | None = None
    max_tokens: _Count | None = None
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] | None = None
    seed: int | None = None
    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    logit_bias: Annotated[dict[int, Annotated[float, Field(ge=-100, le=100)]], Field(max_length=1024)] | None = None
    response_format: ResponseFormat | None = None
    # Not OpenAI's, but what other servers take.
    top_k: Annotated[int, Field(ge=-1, lt=2**31)] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    ignore_eos: bool | None = None


class Completion(Sampled):
    prompt: Annotated[str | list[int] | list[str] | list[list[int]], Field(union_mode="smart")]
    logprobs: Annotated[int, Field(ge=0, le=20)] | None = None
    echo: bool | None = None
    suffix: Literal[""] | None = None
    best_of: Literal[1] | None = None


class Part(_Body):
    type: Literal["text"]
    text: str


class CalledFunction(_Body):
    name: str
    arguments: str | dict[str, Any] = "{}"


class ToolCall(_Body):
    id: str = ""
    function: CalledFunction


class Message(_Body):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None


class Function(_Body):
    name: Annotated[str, Field(pattern=r"^[\w.-]{1,128}$")]
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Tool(_Body):
    type: Literal["function"] = "function"
    function: Function


class Chat(Sampled):
    messages: Annotated[list[Message], Field(min_length=1, max_length=4096)]
    max_completion_tokens: _Count | None = None
    logprobs: bool | None = None
    top_logprobs: Annotated[int, Field(ge=0, le=20)] | None = None
    tools: Annotated[list[Tool], Field(max_length=128)] | None = None
    tool_choice: Literal["none", "auto", "required"] | Tool | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: Annotated[str, Field(max_length=16)] | None = None
    chat_template_kwargs: dict[str, bool | int | str] | None = None
    functions: None = None
    audio: None = None


_Texts = Annotated[list[str], Field(min_length=1, max_length=2048)]


class Embedding(_Body):
    model: str | None = None
    # Clients that send tokens send those of OpenAI's own tokenizer, which would mean other words here.
    input: str | _Texts
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: _Count | None = None
    truncate: bool = False


class Document(_Body):
    text: str


class Rerank(_Body):
    model: str | None = None
    query: str
    documents: Annotated[list[str | Document], Field(min_length=1, max_length=2048)]
    top_n: _Count | None = None
    return_documents: bool = False
    truncate: bool = False
