import pytest

from serve_app.text.shrinking.summary.validation import drop_unsupported_sentences, remove_reasoning


@pytest.mark.parametrize(
    ("summary", "chunk"),
    [
        ("It is 15.", "It is 1,5."),
        ("It is five million.", "It is two million."),
        ("Due in thirty days.", "Due in sixty days."),
        ("It is $5M.", "It is $5K."),
        ("It is -5.2%.", "It is 5.2%."),
        ("It is .5%.", "It is 5%."),
        ("增长百分之五。", "增长百分之三。"),
        ("期限五年。", "期限三年。"),
        ("罚款贰万元。", "罚款壹万元。"),
        ("收入5万亿。", "收入5万。"),
        ("罚款3005元。", "罚款三千五。"),
        ("It is 500.", "It is two thousand five hundred."),
        ("It is two thousand five hundred.", "It is 2,000 or 500."),
    ],
)
def test_unsupported_number_is_dropped_in_any_notation(summary, chunk):
    assert drop_unsupported_sentences(summary, chunk) == ""


@pytest.mark.parametrize(
    ("summary", "chunk"),
    [
        ("Due in 45 days.", "Due in forty-five days."),
        ("It is $5 million.", "It is $5M."),
        ("One of the two parties pays 1200.", "The buyer pays 1,200."),
        ("增长25%，期限5年。", "增长百分之二十五，期限五年。"),
    ],
)
def test_supported_number_is_accepted_in_different_notation(summary, chunk):
    assert drop_unsupported_sentences(summary, chunk) == summary


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("罚款三千五。", "罚款3500元。"),
        ("罚款两万五。", "罚款2.5万元。"),
        ("罚款一万二千元。", "罚款12,000元。"),
        ("罚款3万5千元。", "罚款三万五。"),
        ("罚款2万5。", "罚款25000元。"),
        ("罚款三千零五元。", "罚款3005元。"),
        ("收入一亿二千万元。", "收入1.20亿元。"),
        ("收入一点五亿。", "收入15000万。"),
        ("收入3万亿。", "收入三万亿。"),
        ("增长三成五。", "增长35%。"),
        ("费率千分之五。", "费率0.5%。"),
        ("共廿五人。", "共25人。"),
        ("It is two thousand five hundred.", "It is 2,500."),
        ("It is twenty-five hundred.", "It is 2.5k."),
        ("It is two thousand, five hundred and six.", "It is 2506."),
        ("It is a hundred and twenty thousand.", "It is 120,000."),
        ("It is one million two hundred thousand.", "It is $1.2 million."),
        ("It is one and a half million.", "It is 1,500,000."),
        ("It is half a million.", "It is 500 thousand."),
        ("It is two point five percent.", "It is 2.50%."),
        ("Between two million and three million.", "From 2,000,000 to 3,000,000."),
        ("Between one hundred and two hundred.", "From 100 to 200."),
        ("It is five million.", "金额五百万。"),
    ],
)
def test_equal_values_support_each_other(first, second):
    assert drop_unsupported_sentences(first, second) == first
    assert drop_unsupported_sentences(second, first) == second


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<think>Hmm.</think>The gist.", "The gist."),
        ("The template opened the tag.</think>The gist.", "The gist."),
        ("<think>The output limit ended", ""),
        ("[THINK]Hmm.[/THINK]The gist.", "The gist."),
        ("<thinking>Hmm.</thinking>The gist.", "The gist."),
        ("They think so.", "They think so."),
    ],
)
def test_reasoning_is_removed_from_reply(reply, expected):
    assert remove_reasoning(reply) == expected
