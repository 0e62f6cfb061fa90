"""Decoding of the text files that are named on the command line."""

import gzip

import pytest

from serve_app.cli.terminal import CommandError, strip_control_characters
from serve_app.cli.text_file import read_text

CHINESE_TEXT = "第一节 重要提示\r\n公司本年度营业收入为 3.18 亿元，比上年减少 0.64%。\r\n" * 3
TRADITIONAL_TEXT = "第一條 乙方應於驗收後 10～30 日內支付價款，逾期者應負違約責任。\r\n" * 3
ENGLISH_TEXT = "The Supplier’s fee is €1,200 — payable to Zoë’s café within 30 days.\r\n" * 3


@pytest.fixture
def file(tmp_path):
    return tmp_path / "report.txt"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(CHINESE_TEXT, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "gbk")]
    + [(ENGLISH_TEXT, encoding) for encoding in ("utf-8", "utf-16", "utf-16-le", "cp1252")]
    + [(TRADITIONAL_TEXT, encoding) for encoding in ("cp950", "gb18030")]
    + [pytest.param("The fee is due. " * 99 + "签字：财务部经理", "gb18030", id="mostly English")]
    + [("1,6758,500,Foë Dévä-Saçtünü\n" * 6, "utf-8"), ("café", "utf-8"), ("a", "ascii")]
    + [("Page one\x0c\x00\x00\x01 of a PDF's text\x02\x03: 年报\x00" * 9, "utf-8")]
    + [pytest.param("ASCII only\n" * 40_000 + "年报", "utf-8", id="late non-ASCII")],
)
def test_text_is_decoded_correctly_in_each_encoding(file, text, encoding):
    file.write_bytes(text.encode(encoding))
    assert read_text(file) == text


def test_explicit_encoding_overrides_detection(file):
    file.write_bytes("café".encode())
    assert read_text(file, "latin-1") == "cafÃ©"


@pytest.mark.parametrize(
    ("data", "encoding", "expected_message"),
    [
        (b"%PDF-1.7 ...", None, "as text first"),
        (b"PK\x03\x04", "latin-1", "as text first"),
        (gzip.compress(CHINESE_TEXT.encode(), mtime=0), None, "is binary.*--encoding"),
        (b"", None, "is empty"),
        (b" \n", None, "is empty"),
        (b"\xff", "utf-8", "cannot be decoded as utf-8"),
        (b"text", "utf-9", "unknown encoding"),
        (b"text", "unicode_escape", "not a text file encoding"),
    ],
)
def test_non_text_or_empty_file_is_rejected(file, data, encoding, expected_message):
    file.write_bytes(data)
    with pytest.raises(CommandError, match=expected_message):
        read_text(file, encoding)


def test_terminal_control_characters_are_stripped():
    assert strip_control_characters("a\x1b[2J\x9b\r\n\t年") == "a[2J\n\t年"
