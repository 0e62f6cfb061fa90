"""A synthetic Chinese annual report with one fact that answers `QUESTION`."""

FACT = "公司在青海的锂矿项目投资总额为七点三亿元。"
QUESTION = "青海锂矿项目的投资总额是多少？"


def build_annual_report(char_count):
    paragraphs = [
        f"第{i}号车间本年度运行平稳，产量为{i * 37}吨，各项指标均符合要求。\n\n"
        for i in range(char_count // 35)
    ]
    paragraphs.insert(len(paragraphs) // 2, FACT + "\n\n")
    return "".join(paragraphs)
