"""Anomaly counts do not depend on how a long text is sliced."""

import pytest

from serve_app.text.tokenization.input_anomalies import InputAnomalies, count_input_anomalies


@pytest.mark.parametrize("line_count", [2, 5000])
def test_each_anomaly_is_counted_once_in_text_of_any_length(line_count):
    line = "本年度营业收入" * 10 + "\x00\x01\x85\x9b\ufffd\n"
    assert count_input_anomalies([line * line_count]) == InputAnomalies(
        nul_chars=line_count,
        control_chars=3 * line_count,
        replacement_chars=line_count,
        repeated_blocks=line_count - 1,
    )


def test_text_without_line_ends_is_scanned_to_its_end():
    text = "".join(f"{number} " for number in range(100_000)) + "\x00"
    assert count_input_anomalies([text]) == InputAnomalies(nul_chars=1, control_chars=1)
