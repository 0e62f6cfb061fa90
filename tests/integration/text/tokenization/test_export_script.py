import pytest

from serve_app.text.tokenization.files import TokenizerError, ensure_tokenizer_exported


def test_export_fails_without_traceback_when_directory_has_no_vocabulary(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "qwen2"}')
    with pytest.raises(TokenizerError, match="failed to load") as raised:
        ensure_tokenizer_exported(str(tmp_path))
    assert "Traceback" not in str(raised.value)
