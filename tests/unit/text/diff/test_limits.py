import pytest

from serve_app.protocol.errors import BadRequestError
from serve_app.text.diff.comparison import compare_texts


@pytest.mark.parametrize(
    ("part", "repeat_count", "expected_message"),
    [
        ("1. A\n", 10_001, "10,000 clauses and paragraphs"),
        ("(a) pay; ", 10_001, "10,000 clauses and paragraphs"),
        ("1. A\n", 800_000, "100,000 lines and sentences"),
    ],
)
def test_text_over_size_limit_is_rejected(part, repeat_count, expected_message):
    with pytest.raises(BadRequestError, match=expected_message):
        compare_texts("1. A", part * repeat_count)
