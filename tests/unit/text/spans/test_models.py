import asyncio

import pytest

from serve_app.common.serialization import encode_message
from serve_app.config.spans import SpanTypeConfig
from serve_app.engines.reranker.tagging import TaggedToken, merge_entity_tokens
from serve_app.gateway.workers.shrink_service import ShrinkService
from serve_app.text.spans.job import SpanJob
from tests.unit.text.spans.helpers import find_span_texts, find_spans
from tests.unit.text.spans.model_samples import (
    COPIES,
    ENTITY_TYPES,
    EXAMPLE,
    FLOOD,
    SIMILARITY_TYPES,
    TEXT,
)


@pytest.mark.parametrize(
    ("text", "tags", "expected"),
    [
        ("华为小米", "B-ORG I-ORG B-ORG I-ORG", ["华为", "小米"]),
        ("华为小米", "I-ORG E-ORG I-ORG O", ["华为", "小"]),
        ("华为和米", "ORG ORG O S-ORG", ["华为", "米"]),
        ("IBM和", "B-ORG O B-PER O", ["IBM"]),
    ],
)
def test_tags_of_any_scheme_are_merged_into_entities(text, tags, expected):
    tokens = [TaggedToken(index, index + 1, tag, 1) for index, tag in enumerate(tags.split())]
    assert [
        text[entity.start : entity.end] for entity in merge_entity_tokens(text, tokens)
    ] == expected


def test_entity_is_merged_into_enclosing_sentence_span():
    types = {"company": ENTITY_TYPES["company"] | {"weight": 9}, "copies": {"patterns": ["copies"]}}
    spans = find_span_texts(
        f"{COPIES}\n\n{FLOOD}", types, query_model=lambda *_: [[(4, 11, 1.0)], [(7, 12, 1.0)]]
    )
    assert spans == [("copies", COPIES), ("company", "side")]


def raise_model_error(*_):
    raise RuntimeError


@pytest.mark.parametrize("query_model", [None, raise_model_error, lambda *_: [], lambda *_: [0.0]])
def test_incomplete_model_result_warns_and_is_not_cached(query_model):
    types = {"act_of_god": SIMILARITY_TYPES["act_of_god"] | {"patterns": ["flood"]}}
    for _ in range(2):
        result = find_spans(TEXT, types, query_model=query_model)
        assert (len(result.spans), len(result.warnings), result.cached) == (1, 1, False)
        assert "'ranks'" in result.warnings[0]


def test_passages_are_sent_to_model_in_bounded_batches():
    batch_sizes = []

    def query_model(name, app, query, passages, timeout_s):
        batch_sizes.append(len(passages))
        return [0.8] * len(passages)

    assert (
        len(find_spans(f"{FLOOD}\n\n" * 600, SIMILARITY_TYPES, query_model=query_model).spans)
        == sum(batch_sizes)
        == 600
    )
    assert max(batch_sizes) < 600


async def test_service_stops_waiting_for_unresponsive_model_at_deadline():
    async def query_model(name, app, query, passages, timeout_s):
        if name == "unresponsive":
            await asyncio.Event().wait()
        return [float("flood" in passage) for passage in passages]

    types = {
        "responsive": SpanTypeConfig(examples=[EXAMPLE], reranker="ranks"),
        "unresponsive": SpanTypeConfig(examples=[EXAMPLE], reranker="unresponsive", deadline=0.05),
    }
    service = ShrinkService(None, query_model)
    result = await service.run_contract_job(encode_message(SpanJob("app", TEXT, types, None)))
    await service.close()
    assert [span.type for span in result.spans] == ["responsive"]
    assert len(result.warnings) == 1
