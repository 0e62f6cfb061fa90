"""Which changes of meaning, value and spacing are certain, and which a model may override."""

import pytest

from serve_app.text.diff.comparison import compare_texts


def collect_classifications(sentence, old, new):
    """Compares in both directions, with surrounding clauses that anchor the alignment."""
    template = "1. Crates.\n\n2. {}\n\n3. Notices." if old.isascii() else "第一条 {}\n第二条 通知。"
    a, b = (template.format(sentence.format(phrase)) for phrase in (old, new))
    differences = compare_texts(a, b).differences + compare_texts(b, a).differences
    return {(difference.diff_type, difference.is_certain) for difference in differences}


def parse_cases(sentence, pairs):
    return [(sentence, *pair.strip().split("~")) for pair in pairs.split(";")]


ENGLISH, CHINESE = "The words {} stand in this clause.", "本条载明{}等事项。"


@pytest.mark.parametrize(
    ("sentence", "old", "new"),
    parse_cases(
        ENGLISH,
        """accepts~rejects; accepts~sends back; inclusive~exclusive; before~after; and~or;
        increased~decreased; and/or~and; to~from; above~below; best~reasonable; fit~unfit;
        on written request~on request; assigns~irrevocably assigns; direct~indirect;
        imports~exports; overpaid~underpaid; payer~payee; mortgagors~mortgagees; harmful~harmless;
        legal@a.example~billing@a.example; [x] air [ ] sea~[ ] air [x] sea;
        "Fees" means~"Costs" means; 2 100 kg~2100 kg; 3 March 2025~3 March 2026;
        2025-03-04~3 April 2025; 01/04/2025~04/01/2025; thirty (30)~thirty (60); 5 (5)~5;
        1.5 million~150,000; 1.000~1""",
    )
    + parse_cases(
        CHINESE,
        """同意~拒绝; 以上~以下; 之前~之后; 包括~不包括; 安装和培训~安装或培训;
        签字、盖章~签字或盖章;
        连带责任~按份责任; 生效~失效; 定金~订金; 增资~减资; 应收~应付; 收貨後~收貨前; 独家~非独家;
        杭州仲裁委员会~苏州仲裁委员会; 朝阳区~海淀区; “设备”是指~“备件”是指; 三四十日~四十日;
        三至五日~三、五日; 壹佰万零伍佰元~壹佰万伍仟元; 百分之三~3‰;
        二〇二五年三月五日~2025年5月3日; 共2 100升~共2100升;
        一亿五~一亿零五; 一亿五千元~一亿零五千元; 三千五万元~三千零五万元; 五六万元~56万元;
        一两万元~12万元; 伍陆亿元~56亿元; 三五日~35日; 十五六日~16日; 百分之五六~56%""",
    ),
)
def test_change_of_meaning_or_value_is_certain(sentence, old, new):
    assert collect_classifications(sentence, old, new) == {("substantive", True)}


@pytest.mark.parametrize(
    ("sentence", "old", "new"),
    parse_cases(
        ENGLISH,
        """before~prior to; begins~commences; buys~purchases; under~pursuant to;
        3 March 2025~March 3, 2025; 1st day of May, 2025~2025-05-01; Sept. 1, 2025~2025/9/1;
        forty-five (45) days~45 days; ten percent (10%)~10%; 4%~4 per cent; $12,500.00~$12,500;
        $1.5 million~$1,500,000""",
    )
    + parse_cases(
        CHINESE,
        """上述~前述; 或~或者; 按照本市标准~依照本市标准; 二○二五年三月五日~2025-03-05;
        于2025年4月1日~于2025年04月01日; 壹佰贰拾万零伍佰圆整~1,200,500元; 壹亿伍仟万元~1.5亿元;
        十万零五元~100005元; 百分之三十~30%; 一亿五~1.5亿; 一点二三万元~12300元;
        十二点三四亿元~12.34亿元; 一亿五万元~100050000元; 一九九八年~1998年""",
    ),
)
def test_equivalent_meaning_or_value_is_uncertain(sentence, old, new):
    assert collect_classifications(sentence, old, new) == {("substantive", False)}


@pytest.mark.parametrize(
    ("a", "b", "has_difference"),
    [
        ("Pay 2\u202f100 euros.", "Pay 2100 euros.", False),
        ("Pay 2\xa0100 euros.", "Pay 2 100 euros.", False),
        ("Ship 2\n100 kg drums.", "Ship 2 100 kg drums.", False),
        ("Ship 2\n100 kg drums.", "Ship 2100 kg drums.", True),
        ("乙方交付2\n100升燃油。", "乙方交付2100升燃油。", False),
        ("数量\n2\n100\n单价以报价单为准。\n", "数量\n2100\n单价以报价单为准。\n", True),
    ],
)
def test_whitespace_between_digits_is_ignored_only_if_it_cannot_separate_numbers(
    a, b, has_difference
):
    assert (
        bool(compare_texts(a, b).differences)
        == bool(compare_texts(b, a).differences)
        == has_difference
    )


ACCOUNT = (
    "第一条 甲方应当在收到发票后三十日内向乙方支付货款人民币1234567890元，"
    "并承担因此产生的全部银行手续费用。乙方收款账号为6222021234567890123，开户银行为工商银行。"
)
URL = "详见 https://www.example.com/contracts/2025/terms-and-conditions/appendix-a.html"


@pytest.mark.parametrize("width", [12, 20, 25, 30, 34, 37])
@pytest.mark.parametrize(
    ("clause", "long_line"),
    [(ACCOUNT, URL), (ACCOUNT[:50], URL), (ACCOUNT, "货物以木箱包装，" * 12 + "不得散装。")],
    ids=["url", "short clause", "prose"],
)
def test_wrap_width_is_detected_despite_one_long_line(clause, long_line, width):
    wrapped_clause = "\n".join(
        clause[offset : offset + width] for offset in range(0, len(clause), width)
    )
    a, b = (f"{text}\n{long_line}\n第二条 本合同一式两份。" for text in (clause, wrapped_clause))
    assert compare_texts(a, b).differences == compare_texts(b, a).differences == []
    assert any(
        difference.is_certain for difference in compare_texts(a, b.replace("5", "6", 1)).differences
    )


def test_column_of_numbers_is_not_treated_as_wrapped_text():
    text = "货物以木箱包装，单价以报价单为准。\n数量\n100{}200\n300\n400\n以上为全部货物。"
    assert compare_texts(text.format("\n"), text.format("")).differences
