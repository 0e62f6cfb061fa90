import pytest

from serve_app.text.language.abbreviations import transform_except_abbreviations
from serve_app.text.language.terms import extract_terms


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("What Does IT Cost In The US?", "what does IT cost in the US?"),
        ("公司的AI产品 And M&A", "公司的AI产品 and M&A"),
        ("TERM OF THE LEASE", "term of the lease"),
        ("AS IS", "as is"),
        ("RENT. A Tenant Pays.", "rent. a tenant pays."),
        ("", ""),
    ],
)
def test_only_abbreviations_keep_their_case(text, expected_text):
    assert transform_except_abbreviations(text, str.lower) == expected_text


@pytest.mark.parametrize("text", ["R&D", "r&d", "Ｒ＆Ｄ", "的R&D。"])
def test_ampersand_abbreviation_is_one_term(text):
    [term] = extract_terms(text).tolist()
    assert term in extract_terms("R&D costs")
    assert term not in extract_terms("Item D, IL-R, 3rd")


@pytest.mark.parametrize("text", ["?id=ab&q=1", "profit&loss", "a && b"])
def test_other_ampersands_separate_terms(text):
    assert extract_terms(text).tolist() == extract_terms(text.replace("&", " ")).tolist()
