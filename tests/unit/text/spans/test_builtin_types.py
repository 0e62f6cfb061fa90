import pytest

from tests.unit.text.spans.clauses import HARD_NEGATIVES, STRONG_MATCH_CLAUSES, WEAK_MATCH_CLAUSES
from tests.unit.text.spans.helpers import find_span_texts, find_spans

CLAUSES = {
    "parties": [
        "This Agreement is made on 1 May 2025 between Acme Ltd and Borealis GmbH.",
        "This Lease is entered into by and between Elm LLC and Oak Inc.",
        "甲方（买方）：北京星河科技有限公司",
        "出租人：上海临江置业有限公司",
        "本协议由深圳远航物流有限公司与广州南粤商贸有限公司于2025年3月1日签订。",
        "乙方：臺北晨光股份有限公司",
    ],
    "payment": [
        "The Buyer shall pay the Seller $40,000 on delivery.",
        "Invoices are due in 30 days.",
        "The monthly fee is $1,200.",
        "Customer shall pay all fees within thirty days of the invoice date.",
        "甲方应于验收合格后十个工作日内向乙方支付全部货款。",
        "本合同总价为人民币伍拾万元整。",
        "租金每月8000元，按季度支付。",
        "乙方应在收款前开具增值税专用发票。",
        "買方應於交貨後三十日內給付價金。",
        "合同签订后五日内，甲方预付合同金额的30%。",
    ],
    "liability": [
        "IN NO EVENT SHALL EITHER PARTY BE LIABLE FOR INDIRECT DAMAGES.",
        "The Supplier's total liability shall not exceed the fees paid.",
        "The Supplier shall pay liquidated damages of 1% for each week of delay.",
        "The Vendor shall defend and indemnify the Customer against all claims.",
        "乙方逾期交货的，每逾期一日，应按合同总价的千分之五向甲方支付违约金。",
        "任何一方违反本合同，应赔偿对方因此遭受的全部损失。",
        "乙方的赔偿总额以已收取的服务费为限。",
        "因不可抗力不能履行合同的，双方均不承担责任。",
        "甲方逾期付款的，每日按未付金额的0.05%计收违约金。",
        "違約方應負損害賠償責任。",
    ],
    "jurisdiction": [
        "This Agreement is governed by Irish law.",
        "The laws of Singapore govern this Agreement.",
        "Any dispute shall be finally settled by arbitration in Geneva.",
        "The courts of England have exclusive jurisdiction.",
        "本合同的订立、效力和解释适用中华人民共和国法律。",
        "因本合同发生的争议，双方应协商解决；协商不成的，提交北京仲裁委员会仲裁。",
        "任何一方均可向甲方所在地人民法院提起诉讼。",
        "雙方同意以臺灣臺北地方法院為第一審管轄法院。",
        "本协议受香港特别行政区法律管辖。",
    ],
    "termination": [
        "Either party may terminate this Agreement on 30 days' written notice.",
        "The term of this Agreement is three years.",
        "This Agreement renews automatically for one year at a time.",
        "一方严重违约的，另一方有权书面通知解除本合同。",
        "本合同有效期为三年，自2025年1月1日起至2027年12月31日止。",
        "经双方协商一致，可以提前终止本协议。",
        "合同期满前三十日双方均未提出异议的，本合同自动续期一年。",
        "租赁期限自2025年5月1日起至2026年4月30日止。",
        "任一方得以三十日前之書面通知終止本契約。",
    ],
    "confidentiality": [
        "Each party shall keep the other's business information confidential.",
        "The Recipient shall not disclose Confidential Information to anyone.",
        "双方对在合作中知悉的商业秘密负有保密义务。",
        "未经甲方书面同意，乙方不得向任何第三方泄露本合同内容。",
        "保密信息是指一方向另一方披露的非公开的技术和经营信息。",
        "保密期限为本合同终止后五年。",
        "乙方對甲方之營業秘密應予保密。",
    ],
    "notices": [
        "All notices must be in writing and sent to the addresses above.",
        "A notice is deemed given three days after posting.",
        "本合同项下的通知均应以书面形式发送至下列地址。",
        "以快递方式寄出的，寄出后第三日视为送达。",
        "一方变更联系地址的，应当提前五日书面通知对方。",
        "双方确认本合同首部所列地址为有效送达地址。",
    ],
}
MENTIONS = [
    "The payment gateway is described in Exhibit B.",
    "Acme is a limited liability company.",
    "The cable terminates at the east wall.",
    "The Supplier shall comply with the laws of each jurisdiction where it works.",
    "The manual is marked confidential on its cover.",
    "Copyright notices appear on each page.",
    "The Supplier shall carry liability insurance that is limited to its own staff.",
    "乙方负责开发支付系统的用户界面。",
    "甲方是一家依法设立的有限责任公司。",
    "设备的终止按钮位于面板右侧。",
    "乙方应遵守所有适用的法律法规。",
    "保密室位于办公楼三层。",
    "乙方应在货物到达前通知甲方接货。",
    "乙方应于十日内完成支付接口的测试。",
    "甲方曾参加仲裁员培训。",
    "甲方（盖章）：________",
]


@pytest.mark.parametrize(
    ("type_name", "clause"),
    [(type_name, clause) for type_name, clauses in CLAUSES.items() for clause in clauses],
)
def test_clause_is_detected_with_its_type(type_name, clause):
    assert find_span_texts(clause) == [(type_name, clause)]


@pytest.mark.parametrize(
    ("type_name", "clause", "is_strong"),
    [
        (type_name, clause, tier is STRONG_MATCH_CLAUSES)
        for tier in (STRONG_MATCH_CLAUSES, WEAK_MATCH_CLAUSES)
        for type_name, clauses in tier.items()
        for clause in clauses
    ],
)
def test_only_strong_matches_score_at_least_0_9(type_name, clause, is_strong):
    assert [(span.type, span.score >= 0.9) for span in find_spans(clause).spans] == [
        (type_name, is_strong)
    ]


@pytest.mark.parametrize("sentence", MENTIONS + HARD_NEGATIVES)
def test_keyword_mention_produces_no_span(sentence):
    assert find_span_texts(sentence) == []


CHINESE = """设备采购合同

甲方：北京星河科技有限公司
乙方：上海临江机械有限公司

第一条 标的
乙方向甲方提供数控机床两台，规格见附件一。

第二条 付款方式
甲方应于验收合格后十日内支付全部货款。

第三条 违约责任
乙方逾期交货的，应按日支付合同总价千分之五的违约金。

第四条 争议解决
本合同履行中发生争议的，提交北京仲裁委员会仲裁。

第五条 其他
本合同一式两份，双方各执一份。
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_chinese_spans_include_their_headings(line_end):
    spans = find_span_texts(CHINESE.replace("\n", line_end))
    assert [type_name for type_name, _ in spans] == [
        "parties",
        "payment",
        "liability",
        "jurisdiction",
    ]
    assert "星河" in spans[0][1]
    assert "临江" in spans[0][1]
    assert spans[1][1] == f"第二条 付款方式{line_end}甲方应于验收合格后十日内支付全部货款。"


@pytest.mark.parametrize(
    "wrapped_text",
    ["This Agreement is governed\n   by the laws\nof Ohio.", "乙方应支付违\n约金一万元。"],
)
def test_clause_is_detected_across_line_breaks(wrapped_text):
    assert [span_text for _, span_text in find_span_texts(wrapped_text)] == [wrapped_text]


def test_title_only_match_scores_lower_and_ends_with_its_clause():
    text = (
        "7. Notices\nAll notices must be in writing and sent to the addresses below. "
        "For Acme that is 1 High Street, Leeds, marked for the secretary.\n\n"
        "8. Counterparts\nThe parties may sign separate copies of this document.\n"
    )
    spans = find_spans(text).spans
    assert [(span.type, span.score) for span in spans] == [("notices", 1), ("notices", 0.4)]
    assert text[spans[1].end :].lstrip().startswith("8.")


def test_title_does_not_match_sentence_without_keyword():
    clause = "9. Termination\nEither party may terminate this Agreement without cause."
    text = f"{clause} The Supplier will paint the fence in the spring of each year.\n"
    assert find_span_texts(text) == [("termination", clause)]


@pytest.mark.parametrize(
    "text",
    [
        "This Agreement is made between Elm LLC and Oak Inc., who agree as follows:\n"
        "(a) Elm grows the apples in its orchard by the river.\n"
        "(b) Oak sells the apples at the market in the town.\n",
        "本合同由星河公司与临江公司签订，双方达成如下条款：\n"
        "（一）星河公司在河边的果园里种植苹果，并负责采摘。\n"
        "（二）临江公司在镇上的市场里销售苹果，并负责包装。\n",
    ],
)
def test_preamble_type_is_not_inherited_by_clauses(text):
    [(type_name, span_text)] = find_span_texts(text)
    assert type_name == "parties"
    assert text.splitlines()[-1] not in span_text
