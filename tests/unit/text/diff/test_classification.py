import pytest

from serve_app.text.diff.comparison import compare_texts


def get_single_difference(old, new):
    is_english = old[0].isascii()
    template = (
        "1. Goods are packed in crates.\n\n2. {}\n\n3. Notices are given in writing."
        if is_english
        else "第一条 货物以木箱包装。\n\n第二条 {}\n\n第三条 通知采用书面形式。"
    )
    a, b = template.format(old), template.format(new)
    (difference,) = compare_texts(a, b).differences
    assert a[slice(*difference.location_in_a)].endswith(old)
    assert b[slice(*difference.location_in_b)].endswith(new)
    assert difference.clause_id == ("2" if is_english else "第二条")
    return difference


@pytest.mark.parametrize(
    ("sentence", "old", "new"),
    [
        ("The fee is {} of the price.", "10%", "5%"),
        ("The fee is {} of the price.", "1.5%", "15%"),
        ("The fee is {} of the price.", "5%", "5‰"),
        ("The fee is {} of the price.", ".5%", "5%"),
        ("The margin is {} for the year.", "-3", "3"),
        ("The margin is {} for the year.", "-$3", "$3"),
        ("The margin is {} for the year.", "< 3", "> 3"),
        ("The margin is {} for the year.", "(1,500)", "1,500"),
        ("The margin is {} for the year.", "1 5", "15"),
        ("The price is {} for each crate.", "$1,000", "€1,000"),
        ("The price is {} for each crate.", "1,000", "1.000"),
        ("The price is {} for each crate.", "USD 5 million", "USD 5 billion"),
        ("The goods arrive within {} of the order.", "thirty days", "sixty days"),
        ("The goods arrive within {} of the order.", "30 days", "30 business days"),
        ("The load is {} for each truck.", "30 pallets", "30 boxes"),
        ("The lease starts on {} at the latest.", "1 March 2025", "1 May 2025"),
        ("{} shall bear the cost of transport.", "Acme", "Borealis"),
        ("The {} bears the cost of transport.", "Buyer", "Seller"),
        ("The cost of transport falls on {} alone.", "Acme", "Borealis"),
        ("The cost of transport falls on {} alone.", "Party A", "Party B"),
        ("The {} for the goods.", "Buyer pays the Seller", "Seller pays the Buyer"),
        ("The rates are {} in that order.", "3% and 7%", "7% and 3%"),
        ("The carrier {} insure the goods.", "shall", "may"),
        ("The carrier {} insure the goods.", "shall", "shall not"),
        ("The carrier is {} in this trade.", "not able", "notable"),
        ("The licence is {} for its term.", "revocable", "irrevocable"),
        ("The duties in Section {} survive the term.", "1", "3"),
        ("The result is {} for the year.", "($50)", "$50"),
        ("The result is {} for the year.", "(5%)", "5%"),
        ("The result is {} for the year.", "(USD 5 million)", "USD 5 million"),
        ("The margin is {} for the year.", "- 5%", "5%"),
        ("The price is {} for each crate.", "A * B", "A / B"),
        ("The price is {} for each crate.", "cost - rebate", "cost rebate"),
        ("The price is {} for each crate.", "(A + B) * C", "A + (B * C)"),
        ("The ratio is {} at most.", "1 : 2", "1 / 2"),
        ("The length is {}.", "6'", '6"'),
        ("The output is 5 {} at most.", "mW", "MW"),
        ("{} refunds are given.", "No,", "No"),
        ("The fee goes to {} alone.", "IBM", "SAP"),
        ("The rate is {} 5% a year.", "up to", "exactly"),
        ("The fee is {} 500.", "NZD", "MXN"),
        ("The carrier {} pay.", "has to", "wishes to"),
        ("The carrier is {} in case of loss.", "liable", "exempt"),
        ("价款为{}。", "单价*数量", "单价/数量"),
        ("费用由{}承担。", "甲", "乙"),
        ("费用由{}承担。", "张伟", "王强"),
        ("费用由{}承担。", "张伟", "张强"),
        ("价款为{}元。", "三千五", "三千零五"),
        ("期限为{}日。", "廿", "卅"),
        ("交货时间为{}。", "年初", "年末"),
        ("价款为100{}。", "卢布", "泰铢"),
        ("付款期限：（{}）日内付清。", "三", "十"),
        ("违约金为价款的{}。", "百分之十", "百分之五"),
        ("合同价款为{}，含税。", "壹万元", "贰万元"),
        ("合同价款为{}，含税。", "100万元", "100万美元"),
        ("货物在{}内交付完毕。", "三十日", "三十个工作日"),
        ("货物在{}内交付完毕。", "一年", "半年"),
        ("{}支付全部运输费用。", "甲方向乙方", "乙方向甲方"),
        ("运输费用由{}有限公司承担。", "青松贸易", "白鹤贸易"),
        ("承运人{}为货物投保。", "应当", "可以"),
        ("承运人{}转委托他人运输。", "可以", "不得"),
    ],
)
def test_decisive_change_is_substantive_and_certain(sentence, old, new):
    difference = get_single_difference(sentence.format(old), sentence.format(new))
    assert (difference.diff_type, difference.is_certain) == ("substantive", True)


@pytest.mark.parametrize(
    ("sentence", "old", "new"),
    [
        ("The carrier shall {} the goods for 30 days.", "keep", "store"),
        ("The carrier provides the {} at the port.", "Services", "services"),
        ("The goods arrive within {} days.", "ten", "10"),
        ("承运人应当{}约定保管货物。", "依照", "按照"),
    ],
)
def test_rewording_is_substantive_and_uncertain(sentence, old, new):
    difference = get_single_difference(sentence.format(old), sentence.format(new))
    assert (difference.diff_type, difference.is_certain) == ("substantive", False)
    assert 0 < difference.distance < 0.5


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("The fee is due; the rest waits.", "The fee is due. The rest waits."),
        ('The "Fee" is 1,000 dollars.', "The “Fee” is 1000 dollars."),
        ('The work is "Phase 6" alone.', "The work is 'Phase 6' alone."),
        ("The fee is *due* at once.", "The fee is due at once."),
        ("The fee - all of it - is due.", "The fee, all of it, is due."),
        ("货到付款，验收在后。", "货到付款；验收在后。"),
    ],
)
def test_punctuation_change_is_formal_and_certain(old, new):
    difference = get_single_difference(old, new)
    assert (difference.diff_type, difference.is_certain) == ("formal", True)


@pytest.mark.parametrize(
    ("old", "new", "summary"),
    [
        ("The fee is 10% of the price.", "The fee is 5% of the price.", "10% → 5%"),
        ("The carrier shall insure it.", "The carrier shall not insure it.", "added “not”"),
        ("货物在三十日内交付。", "货物在六十日内交付。", "三十日 → 六十日"),
        ("货到付款，验收在后。", "货到付款；验收在后。", "标点"),
    ],
)
def test_summary_quotes_changed_text(old, new, summary):
    assert get_single_difference(old, new).summary == summary


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "Interest is due.\n\n1.5 Percent is the rate.",
            "Interest is due.\n\n2.5 Percent is the rate.",
        ),
        ("The term in days is: (30) at most.", "The term in days is: (60) at most."),
        ("2. Rate:\n\n2.5 Per cent a year.", "2. Rate:\n\n3.5 Per cent a year."),
        ("2. Area:\n\n2.5 Acres of land.", "2. Area:\n\n3.5 Acres of land."),
        ("The margin is fixed.\n\n- 5% a year.", "The margin is fixed.\n\n5% a year."),
        ("货物分批交付。3.5吨为一批。", "货物分批交付。4.5吨为一批。"),
    ],
)
def test_quantity_at_sentence_start_is_not_parsed_as_label(old, new):
    (difference,) = compare_texts(old, new).differences
    assert (difference.diff_type, difference.is_certain) == ("substantive", True)
