"""Exports a tokenizer as transformers builds it: `python -P export.py SOURCE DESTINATION`.

transformers builds some tokenizers from their class instead of their tokenizer.json, and engines
use the result. That imports torch, so the export runs in a separate process.
"""

import json
import sys
from pathlib import Path

import fastokens  # type: ignore[import-untyped]
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import _compile_jinja_template

_MIN_VOCABULARY_SIZE = 8
_PROBE_TEXT = (
    "  It's 12,345.67 €\tfor Zoë's cafe\u0301.\r\n\n第十条　营业收入（元）１２３ 🧑‍🚀 "
    "def f(x):\n        return x**2  # ｆｕｌｌ\x00\ufeff "
)


def export_tokenizer(source: str, output_directory: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(source)
    backend = tokenizer.backend_tokenizer
    # Given only a model config, transformers builds an empty tokenizer that counts zero tokens.
    if backend.get_vocab_size() < len(tokenizer.all_special_tokens) + _MIN_VOCABULARY_SIZE:
        raise ValueError("the tokenizer files contain no vocabulary")
    backend.no_truncation()
    backend.no_padding()
    tokenizer_json = backend.to_str()
    probe_text = _PROBE_TEXT + _PROBE_TEXT.join(tokenizer.all_special_tokens[:8])
    try:
        fast_ids = fastokens.Tokenizer.from_json_str(tokenizer_json).encode(probe_text).ids
    except ValueError:
        fast_ids = None
    templates = tokenizer.chat_template or {}
    templates = templates if isinstance(templates, dict) else {"default": templates}
    for template in templates.values():
        _compile_jinja_template(template)  # Fail on a syntax error now, not in a request.
    config_path = Path(source) / "sentence_bert_config.json"
    pooling_config = json.loads(config_path.read_bytes()) if config_path.exists() else {}
    settings = {
        "fast": fast_ids == backend.encode(probe_text, add_special_tokens=False).ids,
        "added_tokens": len(tokenizer.encode("a")) - len(backend.encode("a", None, False, False)),
        "added_pair_tokens": backend.num_special_tokens_to_add(True),
        "lowercase": bool(pooling_config.get("do_lower_case")),
        "special_tokens": tokenizer.special_tokens_map,
        "templates": templates,
    }
    (output_directory / "tokenizer.json").write_text(tokenizer_json, encoding="utf-8")
    (output_directory / "settings.json").write_text(json.dumps(settings), encoding="utf-8")


if __name__ == "__main__":
    try:
        export_tokenizer(sys.argv[1], Path(sys.argv[2]))
    except Exception as error:
        sys.exit(f"{error!s:.380}")
