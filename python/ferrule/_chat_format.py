"""How a model wants a conversation written."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from . import _hub
from ._errors import FileError, InputError, ModelError
from ._model import Model

if TYPE_CHECKING:
    from jinja2 import Template
    from tokenizers import Tokenizer

# They end a turn in some family, and files often leave them out of their lists.
_ENDINGS = (
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<end_of_turn>",
    "<turn|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<eos>",
)
_GGUF_SAMPLING = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repetition_penalty": "penalty_repeat",
}
# Unicode reserves it for a program's inner use. It breaks up a special token's spelling, and is dropped afterwards.
_BREAK = "\ufdd0"


def _refuse(message: str) -> NoReturn:
    raise InputError(f"the chat template refuses the conversation: {message}")


def text_folder(path: Path) -> Path | None:
    """An export often lies in a folder below its tokenizer."""
    first = path if path.is_dir() else path.parent
    return next((folder for folder in (first, first.parent) if (folder / "tokenizer.json").exists()), None)


def _files_beside(path: Path) -> dict[str, str]:
    if (folder := text_folder(path)) is None:
        raise FileError(f"{path} has no tokenizer, and no tokenizer.json lies beside it")
    return {name: (folder / name).read_text("utf-8-sig") for name in _hub.TEXT_FILES if (folder / name).exists()}


class ChatFormat:
    """A model's tokenizer, chat template, ending tokens and sampling defaults. It needs the extra `text`.

    Attributes:
        tokenizer: From the `tokenizers` library.
        template: Jinja text, or None for a model that only continues text.
        stops: The tokens that end a reply.
        sampling: What the model's makers recommend, as arguments for `Generator.generate`; it may be empty.
    """

    def __init__(self, source: Model | str | os.PathLike[str]) -> None:
        """Takes a model as it was loaded, or a folder with tokenizer.json, or "hf:OWNER/NAME"."""
        self.template: str | None = None
        self.sampling: dict[str, Any] = {}
        self._marks: dict[str, str] = {}
        properties = source._loaded().properties if isinstance(source, Model) else {}
        if "tokenizer.ggml.model" in properties:
            stops = self._read_gguf(properties)
        elif "tokenizer.json" in properties:
            stops = self._read_files(properties)
        else:
            path = source._source if isinstance(source, Model) else os.fspath(source)
            if isinstance(path, bytes):
                raise FileError("the model has no tokenizer")
            stops = self._read_files(
                _files_beside(Path(_hub.fetch(path, weights=False) if path.startswith(_hub.PREFIX) else path))
            )
        added = self.tokenizer.get_added_tokens_decoder()
        named = {token.content: number for number, token in added.items() if token.content in _ENDINGS}
        if "<|return|>" in named and "<|end|>" in named:  # in gpt-oss, that one only ends the reasoning
            stops.discard(named.pop("<|end|>"))
        self.stops = frozenset(stops | set(named.values()))
        self._shield([token for token in added.values() if token.special])

    def _read_gguf(self, properties: Mapping[str, Any]) -> set[int]:
        from ._vocabulary import tokenizer_of

        self.tokenizer: Tokenizer = tokenizer_of(properties)
        self.template = properties.get("tokenizer.chat_template")
        ids = {
            name: properties[key]
            for name in ("bos", "eos", "eot", "eom")
            if (key := f"tokenizer.ggml.{name}_token_id") in properties
        }
        self._marks = {f"{name}_token": self.tokenizer.id_to_token(number) or "" for name, number in ids.items()}
        self.sampling = {
            ours: properties[key]
            for ours, name in _GGUF_SAMPLING.items()
            if (key := f"general.sampling.{name}") in properties
        }
        return {number for name, number in ids.items() if name != "bos"}

    def _read_files(self, files: Mapping[str, str]) -> set[int]:
        from tokenizers import Tokenizer

        try:
            self.tokenizer = Tokenizer.from_str(files["tokenizer.json"])
            config, generation, marks, own, extra = (
                json.loads(files.get(f"{name}.json", "{}"))
                for name in ("config", "generation_config", "special_tokens_map", "tokenizer_config", "chat_template")
            )
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"the tokenizer's files are damaged: {error}") from error
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        template = files.get("chat_template.jinja") or own.get("chat_template") or extra.get("chat_template")
        self.template = (
            {each["name"]: each["template"] for each in template}.get("default")
            if isinstance(template, list)
            else template
        )
        for name, mark in (*marks.items(), *own.items()):
            if name.endswith("_token") and isinstance(mark, str | dict):
                self._marks[name] = mark if isinstance(mark, str) else mark["content"]
        self.sampling = {name: generation[name] for name in _GGUF_SAMPLING if generation.get(name) is not None}
        if generation.get("do_sample") is False:
            self.sampling["temperature"] = 0
        listed = [each.get("eos_token_id") for each in (generation, config, config.get("text_config", {}))]
        listed.append(self.tokenizer.token_to_id(self._marks.get("eos_token", "")))
        return {
            number for each in listed if each is not None for number in (each if isinstance(each, list) else [each])
        }

    def _shield(self, special: Sequence[Any]) -> None:
        from tokenizers import AddedToken, normalizers

        self._special = re.compile("|".join(re.escape(token.content) for token in special) or "(?!)")
        self.tokenizer.add_special_tokens(
            [
                AddedToken(t.content, lstrip=t.lstrip, rstrip=t.rstrip, normalized=False, special=True)
                for t in special
                if t.normalized
            ]
        )
        own = self.tokenizer.normalizer
        nested = [own] if own is not None else []
        self.tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(_BREAK, ""), *nested])

    def _as_plain_text(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._special.sub(lambda match: _BREAK.join(match[0]), value)
        if isinstance(value, Mapping):
            return {self._as_plain_text(key): self._as_plain_text(item) for key, item in value.items()}
        return [self._as_plain_text(item) for item in value] if isinstance(value, list | tuple) else value

    @functools.cached_property
    def _compiled(self) -> Template:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        environment.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
        # The tag marks the assistant's text for training, and prints its body.
        return environment.from_string(
            re.sub(r"(?<=\{%)(-?\s*)(end)?generation(?=\s*-?%\})", r"\1\2with", self.template or "")
        )

    def encode(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> list[int]:
        """The tokens that ask for the next reply. A special token that is spelt out in a message stays plain text.

        Args:
            messages: Each with a "role" and a "content". Without a template, the contents are joined.
            variables: For the template, such as `tools` or `enable_thinking`.
        """
        from jinja2 import TemplateError

        given = self._as_plain_text({"messages": messages, "add_generation_prompt": True, **variables})
        if self.template is None:
            return list(self.tokenizer.encode("".join(message["content"] for message in given["messages"])).ids)
        try:
            text = self._compiled.render(self._marks | given)
        except (TemplateError, TypeError, OverflowError) as error:
            raise ModelError(f"the model's chat template failed: {error}") from error
        return list(self.tokenizer.encode_batch([text], add_special_tokens=False)[0].ids)  # lets other threads run
