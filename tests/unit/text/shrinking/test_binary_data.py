import base64
import json
import random

import pytest

from serve_app.text.parsing.binary_data import find_binary_ranges
from tests.unit.text.shrinking.prompts import (
    TRUNCATING_STRATEGIES,
    generate_english,
    join_texts,
    make_user_message,
    run_shrink,
)

DATA = random.Random(0).randbytes(3000)
ENCODED_DATA = base64.b64encode(DATA).decode()
EMBEDDINGS = {
    "markdown": f"![Chart](data:image/png;base64,{ENCODED_DATA})",
    "html": f'<img src="data:image/png;base64,{ENCODED_DATA}">',
    "mime": base64.encodebytes(DATA).decode(),
    "json": json.dumps({"image": base64.encodebytes(DATA).decode()}),
    "url-safe": base64.urlsafe_b64encode(DATA).decode(),
    "hexadecimal": DATA.hex(),
    "table cell": f"| name | image | sum |\n|-|-|-|\n| lamp | {ENCODED_DATA} | 12 |\n",
}


@pytest.mark.parametrize("strategy", TRUNCATING_STRATEGIES)
@pytest.mark.parametrize("name", EMBEDDINGS)
def test_binary_data_is_removed_before_any_text(name, strategy):
    paragraphs = [generate_english(4, seed) for seed in range(3)]
    text = f"{EMBEDDINGS[name]}\n\n".join(paragraphs)
    messages = [make_user_message(text), make_user_message("Summarize this.")]
    kept_text = join_texts(*run_shrink(messages, 600, strategy).messages)
    assert all(paragraph in kept_text for paragraph in paragraphs)
    assert len(kept_text) < len("".join(paragraphs)) + 350


@pytest.mark.parametrize(
    "text",
    [
        "9" * 900,
        "-" * 900,
        "ACGT" * 300,
        f"token: {ENCODED_DATA[:200]}",
        f"{DATA[:32].hex()}\n" * 20,
        "/home/builds/project2a/source/package/modules/implementation/detail/x\n" * 20,
    ],
    ids=lambda text: text[:8],
)
def test_number_key_or_list_of_identifiers_is_not_binary_data(text):
    assert find_binary_ranges(text) == []
