"""From a request's body to the sequences that answer it."""

from __future__ import annotations

import json
import secrets
from typing import Any

from .._chat_format import ChatFormat
from .._errors import ModelError
from .._text import Detokenizer
from . import bodies
from .grammar import Grammars, call_grammar, json_grammar
from .jobs import Choice
from .protocol import Refusal
from .reply import HARMONY_ANSWER, INNER_MARKS, SECTIONS, TAGGED_CALL, Section, Sections, Tools

_COMPLETION_TOKENS = 16  # OpenAI's default
_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty")
_LAST_TOKENS = 8  # of a prompt, which may open the reasoning
_TOOL_GUIDE = """You can call these functions:
{}
To call one, reply with <tool_call>{{"name": NAME, "arguments": OBJECT}}</tool_call>"""


def _call_for_template(call: bodies.ToolCall) -> dict[str, Any]:
    """Templates want the arguments as an object."""
    arguments = call.function.arguments
    try:
        parsed = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        raise Refusal(400, "a tool call's arguments are not JSON", "messages") from None
    return {"id": call.id, "type": "function", "function": {"name": call.function.name, "arguments": parsed}}


def _for_template(message: bodies.Message) -> dict[str, Any]:
    content = message.content or ""
    made = message.model_dump(exclude_none=True, exclude={"tool_calls"})
    made["role"] = "system" if message.role == "developer" else message.role
    made["content"] = content if isinstance(content, str) else "\n".join(part.text for part in content)
    if message.tool_calls:
        made["tool_calls"] = [_call_for_template(call) for call in message.tool_calls]
    return made


def _with_tools_as_text(messages: list[dict[str, Any]], tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For a template that knows no tools, and would drop them."""
    for message in messages:
        for call in message.pop("tool_calls", ()):
            message["content"] += f"<tool_call>{json.dumps(call['function'], ensure_ascii=False)}</tool_call>"
        if message["role"] == "tool":
            message.update(role="user", content=f"<tool_response>{message['content']}</tool_response>")
    if not tools:
        return messages
    guide = _TOOL_GUIDE.format("\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools))
    own = [messages.pop(0)["content"]] if messages[0]["role"] == "system" else []
    return [{"role": "system", "content": "\n\n".join([*own, guide])}, *messages]


def _format_grammar(body: bodies.Sampled) -> str | None:
    wanted = body.response_format
    if wanted is None or wanted.type == "text":
        return None
    if wanted.type == "json_object":
        return json_grammar({"type": "object"})
    if wanted.json_schema is None:
        raise Refusal(400, "response_format.json_schema is missing", "response_format")
    return json_grammar(wanted.json_schema.schema_)


class Prompts:
    """Its calls take time in proportion to the request, so long ones are not for the event loop's thread."""

    def __init__(self, chat: ChatFormat, context: int, vocabulary: int) -> None:
        self._chat, self._context = chat, context
        self.grammars = Grammars(chat.tokenizer, vocabulary, chat.stops)
        self._longest_token = max(map(len, chat.tokenizer.get_vocab()))
        added = chat.tokenizer.get_added_tokens_decoder()
        signs = "\n".join([chat.template or "", *(token.content for token in added.values())])
        self._knows_tools = "tools" in (chat.template or "")
        self._sections = [
            section
            for section in SECTIONS
            if (section.sign or section.opener) in signs or (section is TAGGED_CALL and not self._knows_tools)
        ]
        marks = "\n".join([*INNER_MARKS, *(f"{each.opener}\n{each.closer}" for each in self._sections)])
        self._marks = {number for number, token in added.items() if token.special and token.content in marks}

    def _too_long(self, param: str, size: str) -> Refusal:
        message = f"the prompt has {size}, and the context holds {self._context} tokens with the reply"
        return Refusal(400, message, param, "context_length_exceeded")

    def _check_text(self, characters: int, param: str) -> None:
        """Before the tokenizer spends time on it."""
        if characters > self._context * self._longest_token:
            raise self._too_long(param, f"{characters} characters")

    def _choices(
        self, body: bodies.Sampled, prompt: list[int], grammar: str | None, param: str, **options: Any
    ) -> list[Choice]:
        if len(prompt) >= self._context:
            raise self._too_long(param, f"{len(prompt)} tokens")
        options |= {"temperature": 1} | self._chat.sampling
        options |= {name: value for name in _SAMPLING if (value := getattr(body, name)) is not None}
        options["top_k"] = max(options.get("top_k", 0), 0)
        if options.get("top_p") == 0:
            options |= {"top_p": 1, "temperature": 0}
        options |= {"bias": body.logit_bias, "stop": () if body.ignore_eos and not grammar else self._chat.stops}
        seed = secrets.randbits(62) if body.seed is None else body.seed
        stops = [stop for stop in ([body.stop] if isinstance(body.stop, str) else body.stop or ()) if stop]
        matcher = self.grammars.matcher(grammar, "response_format") if grammar else None
        if options["logprobs"]:
            self.grammars.tokens.decode_bytes([])
        return [
            Choice(
                prompt,
                options | {"seed": (seed + (index << 48)) % 2**63},
                Detokenizer(self._chat.tokenizer, prompt, self._marks if param == "messages" else ()),
                stops,
                matcher=matcher.deep_copy() if matcher else None,
            )
            for index in range(body.n or 1)
        ]

    def completion(self, body: bodies.Completion) -> list[Choice]:
        given: Any = body.prompt
        prompts = [given] if isinstance(given, str) or not given or isinstance(given[0], int) else given
        if len(prompts) * (body.n or 1) > bodies.MOST_CHOICES:
            raise Refusal(400, f"a request may have at most {bodies.MOST_CHOICES} choices in all", "prompt")
        if body.echo and body.logprobs is not None:
            raise Refusal(400, "log-probabilities of the prompt are not supported", "echo")
        choices = []
        for prompt in prompts:
            self._check_text(len(prompt), "prompt")
            tokens = self._chat.tokenizer.encode_batch([prompt])[0].ids if isinstance(prompt, str) else prompt
            options = {"max_tokens": body.max_tokens or _COMPLETION_TOKENS, "logprobs": body.logprobs is not None}
            if not all(0 <= token < 2**31 for token in tokens):
                raise Refusal(400, "a token is outside the vocabulary", "prompt")
            made = self._choices(body, tokens, _format_grammar(body), "prompt", **options)
            for choice in made if body.echo else ():
                choice.begin_with(prompt if isinstance(prompt, str) else self._chat.tokenizer.decode(tokens))
            choices += made
        return choices

    def _open_reasoning(self, prompt: list[int]) -> Section | None:
        end = self._chat.tokenizer.decode(prompt[-_LAST_TOKENS:], skip_special_tokens=False).rstrip()
        return next((each for each in self._sections if each.closer and end.endswith(each.opener)), None)

    def _encode(self, body: bodies.Chat, is_constrained: bool) -> list[int]:
        if self._chat.template is None:
            raise Refusal(400, "the model has no chat template: use /v1/completions", "messages")
        messages = [_for_template(message) for message in body.messages]
        tools = [tool.model_dump(exclude_none=True) for tool in body.tools or () if body.tool_choice != "none"]
        self._check_text(len(json.dumps([messages, tools], ensure_ascii=False)), "messages")
        variables: dict[str, Any] = {"reasoning_effort": body.reasoning_effort} if body.reasoning_effort else {}
        variables |= body.chat_template_kwargs or {}
        if reserved := [name for name in variables if name in ("self", "messages", "tools") or name.endswith("_token")]:
            raise Refusal(400, f"{reserved[0]!r} is not the request's to set", "chat_template_kwargs")
        if is_constrained or body.reasoning_effort == "none":
            variables["enable_thinking"] = False
        if not self._knows_tools:
            messages = _with_tools_as_text(messages, tools)
        elif tools:
            variables["tools"] = tools
        try:
            return self._chat.encode(messages, **variables)
        except ModelError as error:  # most often at a message or a tool of a form that it does not expect
            raise Refusal(400, str(error), "messages") from None

    def chat(self, body: bodies.Chat) -> list[Choice]:
        tools: Tools = {tool.function.name: tool.function.parameters or {} for tool in body.tools or ()}
        if isinstance(body.tool_choice, bodies.Tool):
            tools = {name: schema for name, schema in tools.items() if name == body.tool_choice.function.name}
        must_call = body.tool_choice not in (None, "none", "auto")
        if must_call and not tools:
            raise Refusal(400, "tool_choice asks for a tool that is not among the tools", "tool_choice")
        grammar = call_grammar(tools) if must_call else _format_grammar(body)
        prompt = self._encode(body, grammar is not None)
        inside = self._open_reasoning(prompt)
        if grammar:  # it holds from the first token, so the reasoning is closed
            is_harmony = any(section.opener == HARMONY_ANSWER for section in self._sections)
            closing = (inside and inside.closer) or HARMONY_ANSWER * is_harmony
            prompt += self._chat.tokenizer.encode(closing, add_special_tokens=False).ids
        most = body.max_completion_tokens or body.max_tokens
        choices = self._choices(body, prompt, grammar, "messages", max_tokens=most, logprobs=bool(body.logprobs))
        for choice in choices:
            if must_call:
                choice.sections = Sections((), tools)
            elif not grammar:
                choice.sections = Sections(self._sections, {} if body.tool_choice == "none" else tools, inside)
            choice.most_calls = 1 if body.parallel_tool_calls is False else None
        return choices
