from itertools import count

import pytest

from serve_app.protocol.errors import BadRequestError
from serve_app.text.shrinking import patterns
from serve_app.text.shrinking.message_texts import MessageText
from serve_app.text.shrinking.patterns import find_pattern_spans


def find_offsets(text, pattern):
    return [
        (span.start, span.end) for span in find_pattern_spans([MessageText(0, 0, text)], pattern)
    ]


def test_long_match_is_complete_after_many_short_matches():
    text = "note " * 500 + f"BEGIN note {'x' * 100_000} END"
    assert find_offsets(text, "(?s)BEGIN.*?END|note")[500:] == [(2500, len(text))]


def test_empty_matches_are_ignored():
    assert find_offsets("甲12乙", r"\d*") == [(1, 3)]


def test_timeout_depends_on_time_per_match_not_match_count(monkeypatch):
    text = "a........." * 1000
    monkeypatch.setattr(patterns, "thread_time", count(step=5e-5).__next__)
    assert len(find_offsets(text * 100, "a")) == 100_000
    monkeypatch.setattr(patterns, "thread_time", count(step=0.01).__next__)
    with pytest.raises(BadRequestError, match=r"too slow on this text: 'a\.\*z\|a'"):
        find_offsets(text, "a.*z|a")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_anchors_match_with_any_line_ending(line_end):
    text = line_end.join(["甲 one", "Fee due", "two", "Fee paid", ""])
    assert [text[start:end] for start, end in find_offsets(text, "^Fee.*[ed]$")] == [
        "Fee due",
        "Fee paid",
    ]


@pytest.mark.parametrize("cr_escape", ["\r", r"\r", r"\x0D", r"\x{d}", r"\015"])
def test_pattern_with_explicit_cr_matches_original_line_ending(cr_escape):
    assert find_offsets("a\\\r\nb", rf"a\\{cr_escape}\nb") == [(0, 5)]


@pytest.mark.parametrize("pattern", [r"^C:\\reports$", r"^\QC:\reports\E$"])
def test_escaped_backslash_before_r_is_not_cr(pattern):
    assert find_offsets("a\r\nC:\\reports\r\nb", pattern) == [(3, 13)]
