import pytest

from serve_app.text.tokenization.counter import TokenCounter
from serve_app.text.tokenization.export import export_tokenizer


@pytest.fixture(scope="session")
def qwen_counter(qwen_tokenizer, tmp_path_factory):
    # Exporting in this process saves the seconds that a subprocess takes to import torch.
    directory = tmp_path_factory.mktemp("exported")
    export_tokenizer(qwen_tokenizer, directory)
    return TokenCounter(directory)
