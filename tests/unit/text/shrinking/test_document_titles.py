import re

import pytest

from serve_app.text.parsing.documents import find_titled_documents
from tests.unit.text.shrinking.prompts import (
    TRUNCATING_STRATEGIES,
    FakeSummarizer,
    generate_chinese,
    generate_english,
    join_texts,
    make_user_message,
    run_shrink,
)

# (opening, closing) templates of a document.
DOCUMENT_FORMATS = [
    ("{name} Ltd Annual Report 2025\n\n", "\n\n"),
    ("{name} site handbook\n\n", "\n\n"),
    ("Lease for {name} Street\n\n", "\n\n"),
    ("Document {index}: {name}\n", "\n"),
    ("==> {name}.txt <==\n", "\n"),
    ("{name}股份有限公司2025年年度报告\n\n一、概况\n\n", "\n\n"),
    ('<source id="{index}" name="{name}.pdf">', "</source>\n"),
    (
        '<document index="{index}">\n<source>{name}.pdf</source>\n<document_content>\n',
        "\n</document_content>\n</document>\n",
    ),
]
FEES = {"Acme": 1111, "Borax": 2222, "Cleo": 3333}


def build_documents(opening, closing):
    return [
        opening.format(name=name, index=index)
        + f"{generate_english(40, fee)}The parking fee is {fee} euros for each of the vehicles.\n\n"
        + generate_english(40, -fee - 1).strip()
        + closing
        for index, (name, fee) in enumerate(FEES.items(), 1)
    ]


@pytest.mark.parametrize("preserve_order", [True, False])
@pytest.mark.parametrize(("opening", "closing"), DOCUMENT_FORMATS)
def test_kept_passage_follows_title_of_its_own_document(opening, closing, preserve_order):
    text = "".join(build_documents(opening, closing)) + "\nCompare the parking fees, please."
    result = run_shrink(
        [make_user_message(text)],
        400,
        "paragraph_rank",
        paragraph_rank={"preserve_order": preserve_order},
    )
    kept_text = join_texts(*result.messages)
    assert re.findall(r"Acme|Borax|Cleo|\b(?:1111|2222|3333)", kept_text) == [
        str(value) for item in FEES.items() for value in item
    ]
    assert kept_text.count(closing.strip() or "Compare") == (3 if closing.strip() else 1)


@pytest.mark.parametrize("strategy", TRUNCATING_STRATEGIES)
def test_every_strategy_keeps_title_of_last_document(strategy):
    text = "".join(build_documents(*DOCUMENT_FORMATS[0]))
    result = run_shrink(
        [make_user_message(text), make_user_message("What is the parking fee?")],
        500,
        strategy,
        summarizer=FakeSummarizer(),
    )
    assert "Cleo Ltd Annual Report 2025" in join_texts(*result.messages)


def test_title_without_document_noun_is_found_where_numbering_restarts():
    body = f"一、概况\n\n{generate_chinese(20)}\n\n二、费用\n\n{generate_chinese(20, 1)}\n\n"
    text = f"青山园区运行情况\n\n{body}白河园区运行情况\n\n{body}"
    titles = [text[start:end].strip() for start, end, *_ in find_titled_documents(text)]
    assert titles == ["青山园区运行情况", "白河园区运行情况"]


@pytest.mark.parametrize(
    "line",
    [
        "审计报告\n\n一、审计意见",
        "2025年年度报告",
        "青山股份有限公司董事会",
        "Report of the Auditors",
    ],
)
def test_line_within_document_is_not_title(line):
    body = generate_chinese(20)
    text = f"青山股份有限公司2025年年度报告\n\n第一节 概况\n\n{body}\n\n{line}\n\n{body}"
    assert len(find_titled_documents(text)) == 1


@pytest.mark.parametrize(
    "start",
    ["# Overview\n\n", "name,sum\na,1\nb,2\nc,3\n\n", "The Buyer shall pay the\nfee on time.\n\n"],
)
def test_heading_table_or_wrapped_sentence_is_not_title(start):
    assert find_titled_documents(start + generate_english(20)) == []


@pytest.mark.parametrize(("opening", "closing"), DOCUMENT_FORMATS[:6])
def test_titles_are_found_with_crlf_and_byte_order_mark(opening, closing):
    text = "\ufeff" + "".join(build_documents(opening, closing)).replace("\n", "\r\n")
    assert len(find_titled_documents(text)) == len(FEES)
