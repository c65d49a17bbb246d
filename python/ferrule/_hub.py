"""Models by name: hf:OWNER/NAME, or hf:OWNER/NAME/FILE."""

import contextlib
import glob
import re
from collections.abc import Iterator
from pathlib import Path

from ._errors import ArgumentError, FileError

PREFIX = "hf:"
TEXT_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
)
_CHECKPOINT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
    "model.safetensors-*-of-*.safetensors",
)
_POOLING_FILES = ("modules.json", "*_Pooling/config.json", "sentence_bert_config.json")
_PART = re.compile(r"-\d{5}(?=-of-\d{5}\.gguf$)")


def _choose(repository: str, files: list[str]) -> str:
    """Of a repository that has no checkpoint: its one model, or the usual one of several."""
    models = [file for file in files if file.endswith((".gguf", ".onnx", ".tflite")) and "mmproj" not in file]
    models = [file for file in models if _PART.sub("-00001", file) == file]
    usual = [file for file in models if "q4_k_m" in file.lower() or Path(file).name == "model.onnx"]
    for choice in (models, usual):
        if len(choice) == 1:
            return choice[0]
    if not models:
        raise FileError(f"{repository} holds no safetensors checkpoint, and no GGUF, ONNX or TFLite file")
    raise ArgumentError(
        f"{repository} holds {len(models)} models, so name one as hf:{repository}/FILE: {', '.join(models)}"
    )


def _download(repository: str, file: str, weights: bool) -> Path:
    import huggingface_hub

    if not file:
        wanted = [*TEXT_FILES, *(_CHECKPOINT_FILES if weights else ())]
        folder = Path(huggingface_hub.snapshot_download(repository, allow_patterns=wanted))
        if not weights or any(folder.glob("model*.safetensors")):
            return folder
        file = _choose(repository, huggingface_hub.list_repo_files(repository))
    own = glob.escape(file)
    wanted = [_PART.sub("-*", own), f"{own}_data*", f"{own}.data", *TEXT_FILES, *_POOLING_FILES]
    path = Path(huggingface_hub.snapshot_download(repository, allow_patterns=wanted), file)
    if not path.exists():
        raise FileError(f"{repository} has no file {file}")
    return path


@contextlib.contextmanager
def _reaching(name: str) -> Iterator[tuple[str, str]]:
    """Gives the repository, and the file or nothing."""
    parts = name.removeprefix(PREFIX).split("/")
    if len(parts) < 2 or any(part in ("", ".", "..") for part in parts):
        raise ArgumentError(f"expected hf:OWNER/NAME or hf:OWNER/NAME/FILE, not {name!r}")
    try:
        yield "/".join(parts[:2]), "/".join(parts[2:])
    except ImportError as error:
        raise FileError(f"{name} needs the package huggingface_hub, which Ferrule's extra `text` installs") from error
    except (ArgumentError, FileError):
        raise
    except Exception as error:  # its network errors have no common base
        raise FileError(f"cannot fetch {name}: {error}") from error


def fetch(name: str, *, weights: bool = True) -> str:
    """Its path in huggingface_hub's cache, downloaded if need be. That library reads HF_TOKEN and HF_HUB_OFFLINE."""
    with _reaching(name) as (repository, file):
        return str(_download(repository, file, weights))


def list_files(name: str) -> list[str]:
    with _reaching(name) as (repository, _):
        import huggingface_hub

        return huggingface_hub.list_repo_files(repository)
