from serve_app.text.language.terms import build_term_index, extract_terms, is_number_term
from serve_app.text.language.thesaurus import load_synonyms


def test_english_inflections_map_to_one_term():
    assert len(set(extract_terms("Terminated terminates TERMINATION"))) == 1


def test_chinese_bigrams_do_not_cross_passages():
    term_index = build_term_index(["营业收入", "利润"])
    assert term_index.lengths.tolist() == [3, 1]
    assert extract_terms("收入")[0] in term_index.terms
    assert extract_terms("入利")[0] not in term_index.terms


def test_newline_does_not_split_chinese_bigram():
    assert extract_terms("收\r\n入").tolist() == extract_terms("收入").tolist()


def test_number_with_separators_is_one_term():
    assert is_number_term(extract_terms("paid 1,200.50 元整")).tolist() == [False, True, False]


def test_term_counts_are_correct_across_batches():
    assert build_term_index(["one", "", "two words"] * 2000).lengths.tolist() == [1, 0, 2] * 2000


def test_synonyms_apply_to_inflected_forms():
    term, synonym = extract_terms("buying purchased").tolist()
    assert synonym in load_synonyms()[term]


def test_words_split_at_digits_underscores_and_han_but_not_decimal_points():
    expected_terms = extract_terms("abc 12 def 3.5 x y 7 z é")
    assert extract_terms("abc12def 3.5.x_y,7,z字é").tolist() == expected_terms.tolist()


def test_combining_accents_and_full_width_forms_are_normalized():
    assert (
        extract_terms("Ko\u0308ln ＡＢＣ ２０２４").tolist()
        == extract_terms("Köln abc 2024").tolist()
    )
