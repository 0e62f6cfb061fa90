import json

import pytest

from serve_app.text.language.normalization import normalize_text
from serve_app.text.language.terms import extract_terms


@pytest.mark.parametrize(
    ("encoded", "plain"),
    [
        (json.dumps("水工用房 café 𠮷"), "水工用房 café 𠮷"),
        (json.dumps(json.dumps("水工\nrevenue")), "水工 revenue"),
        (json.dumps("total\nrevenue\tnet\r\nsales"), "total revenue net sales"),
        ("The ofﬁce ﬂoor", "The office floor"),
        ("⼈⺠币 ⻓期 ⻛险", "人民币 长期 风险"),
        ("ＥＢＩＴ １，２００．５", "EBIT 1,200.5"),
        ("termi\xadnation cafe\u0301 收\u200b入", "termination café 收入"),
    ],
)
def test_encoded_text_has_the_terms_of_plain_text(encoded, plain):
    assert extract_terms(encoded).tolist() == extract_terms(plain).tolist()


@pytest.mark.parametrize("text", [r"C:\new\reports", r"D:\\temp\\names", r"\u12 \x41 \\"])
def test_backslash_that_starts_no_escape_is_unchanged(text):
    assert normalize_text(text) == text


def test_escaped_lone_surrogate_is_replaced():
    assert normalize_text(r"a\ud83d b") == "a\ufffd b"
