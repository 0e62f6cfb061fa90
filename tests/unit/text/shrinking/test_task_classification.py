import pytest

from serve_app.text.shrinking.tasks import grammar
from serve_app.text.shrinking.tasks.classification import classify_instruction
from serve_app.text.shrinking.tasks.example_model import load_examples

FULL_TEXT_INSTRUCTIONS = {
    "translation": [
        "Translate the following into English in full.",
        "Could you please translate my lease to German?",
        "Would you mind translating this?",
        "I need a French translation of the report.",
        "I need this translated by Friday.",
        "Can I get this in Japanese?",
        "Put the text below into Spanish.",
        "Don't summarize, translate it paragraph by paragraph.",
        "Translate this, then summarize it.",
        "请把以上内容翻译成英文。",
        "Please translate the enclosed travel and expenses policy for our colleagues in Madrid.",
        "全文译为日语",
        "帮我出一份英文版",
        "請將這份合約翻譯成英文，不要總結。",
    ],
    "proofreading": [
        "Proofread the attached essay.",
        "This is my essay, proofread it.",
        "Fix any typos and grammar mistakes.",
        "Check this for spelling errors",
        "帮我校对一下",
        "检查这篇文章有没有错别字",
    ],
    "rewriting": [
        "Rewrite this in a formal tone.",
        "Please paraphrase the article.",
        "Convert this table to JSON.",
        "Make this sound more professional.",
        "Make a more formal version.",
        "What is wrong with it? Rewrite the whole essay.",
        "Remove all personal names from the transcript.",
        "把下面的对话整理成书面语",
        "把这篇文章润色一下",
        "请改写全文，使其更通俗。",
    ],
    "extraction": [
        "Extract all rows as CSV.",
        "List every email address in the file.",
        "Classify each line as positive or negative.",
        "For every row, tell me whether the address is valid.",
        "提取所有记录",
        "把每条评论分成正面或负面",
        "请列出文中所有的日期",
    ],
    "aggregation": [
        "Total all rows.",
        "What is the sum of the amount column?",
        "How many rows have the status failed?",
        "Add up all the expenses.",
        "把所有金额加起来",
        "所有订单的总额是多少？",
    ],
}


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [(text, name) for name, texts in FULL_TEXT_INSTRUCTIONS.items() for text in texts],
)
def test_full_text_instruction_is_classified(instruction, expected):
    assert classify_instruction(instruction).name == expected


@pytest.mark.parametrize(
    "instruction",
    [
        "Summarize this in French.",
        "Summarize the report and translate it into French.",
        "Rewrite this as a 100-word summary.",
        "Translate clause 5 into English.",
        "Translate the section about termination.",
        "Translate your answer into German.",
        "Translate the second bullet only.",
        "Give me the deadline in English.",
        "请找出关于校对流程的规定",
        "请说明会计政策调整的全部原因",
        "Who translated the novel?",
        "What was the foreign currency translation adjustment?",
        "Explain the effect of currency translation.",
        "How does this translate into profit?",
        "Do not translate the text. What is the fee?",
        "What was total revenue in 2019?",
        "What is the total of all current liabilities?",
        "How many lines of business does it have?",
        "List all the directors.",
        "Extract the termination date.",
        "Rewrite the retry logic to use backoff.",
        "What was the revenue of each segment? Format it as a table.",
        "List the key risks. Make it sound professional.",
        "Extract the parties and convert them to JSON.",
        "Format as Markdown.",
        "Fix the typo in README",
        "Proofread the introduction only.",
        "Convert this paper into a tweet.",
        "Rewrite the conclusion.",
        "Find the row for order 12.",
        "Find the termination clause and translate it into French.",
        "Translate it, but only section 2.",
        "给我介绍一下翻译流程",
        "翻译一下“不可抗力”",
        "润色一下开头那段",
        "Make a table of the professional fees.",
        "Change in operating cash flow?",
        "主要风险有哪些？请改得口语一点。",
        "请总结全文并翻译成英文。",
        "请把第三条翻译成英文。",
        "翻译费是多少？",
        "请问这本书是谁翻译的？",
        "请说明翻译服务的收费标准。",
        "公司将可转债转换为股票。",
        "营业收入合计是多少？",
        "请把以上所有公司按净利润排序。",
        "请列出所有银行的名称。",
    ],
)
def test_question_summary_or_partial_task_is_not_classified(instruction):
    assert classify_instruction(instruction) is None


def test_every_training_example_can_reach_model():
    assert all(map(grammar.may_apply_to_whole_text, load_examples()))


def test_instruction_is_classified_with_embedding_model(embedder):
    assert classify_instruction("Add up all the refunds.", embedder).name == "aggregation"
    assert classify_instruction("Describe the refund policy.", embedder) is None
