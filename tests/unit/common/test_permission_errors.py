import os

import pytest

from serve_app.cli.checks.model_files import ModelFiles, ModelFileUnavailableError
from serve_app.storage.database import LedgerError, open_existing_database
from serve_app.text.tokenization.files import TokenizerError, ensure_tokenizer_exported


@pytest.mark.parametrize(
    ("read_path", "error_type"),
    [
        (lambda path: open_existing_database(f"sqlite:///{path}"), LedgerError),
        (ensure_tokenizer_exported, TokenizerError),
        (lambda path: ModelFiles(path, None, False).get_weight_bytes(), ModelFileUnavailableError),
    ],
)
def test_inaccessible_path_is_reported_as_permission_denied(monkeypatch, read_path, error_type):
    real_stat = os.stat

    # Patch os.stat, because directory permissions do not apply when the tests run as root.
    def deny_private_paths(path, **options):
        if str(path).startswith("/private/"):
            raise PermissionError
        return real_stat(path, **options)

    monkeypatch.setattr(os, "stat", deny_private_paths)
    with pytest.raises(error_type, match="permission denied"):
        read_path("/private/file")
