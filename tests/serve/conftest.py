import json

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from support.llama import Llama

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}assistant:"


@pytest.fixture(scope="session")
def babbler(tmp_path_factory):
    """A seeded model that is quick, with a token for each byte, and one that is markup."""
    folder = tmp_path_factory.mktemp("babbler")
    words = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<img/src=x/onerror=window.ran=1>"]
    tokenizer = Tokenizer(models.BPE({word: number for number, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE, "eos_token": "<|im_end|>"}))
    return Llama(vocabulary=258, positions=1 << 16).save(folder / "model.onnx")
