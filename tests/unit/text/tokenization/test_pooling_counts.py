import pytest

from serve_app.protocol.pooling import PoolingInputs
from serve_app.text.tokenization import counter as counter_module
from serve_app.text.tokenization.counter import TokenizationSpec, get_token_counter


@pytest.mark.parametrize(
    ("text", "tolerance"),
    [("The Supplier delivers lot 7, 营业收入.\n" * 100, 0), (" " + "营业收入" * 500, 0.01)],
    ids=["words", "no spaces"],
)
def test_long_input_is_tokenized_in_bounded_slices(smol_model, monkeypatch, text, tolerance):
    counter, slices = get_token_counter(smol_model), []
    count_texts = counter.count_texts
    monkeypatch.setattr(counter_module, "_MAX_SLICE_CHARS", 200)
    monkeypatch.setattr(
        counter, "count_texts", lambda texts: slices.extend(texts) or count_texts(texts)
    )
    lengths = counter.count_pooling_inputs(PoolingInputs([text, ""]), TokenizationSpec(smol_model))
    assert lengths == pytest.approx(count_texts([text, ""]), rel=tolerance)
    assert "".join(slices) == text
    assert max(map(len, slices)) <= 200
