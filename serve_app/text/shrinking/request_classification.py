"""Keyword heuristics that classify English and Chinese text as a request or as content."""

import re
from functools import partial

from serve_app.text.language.abbreviations import transform_except_abbreviations
from serve_app.text.language.sentences import SENTENCE_END
from serve_app.text.language.terms import TermArray, extract_terms
from serve_app.text.parsing.documents import is_document_title


def _build_alternation(words: str) -> str:
    return "|".join(sorted(words.split(), key=len, reverse=True))


_REQUEST_PREFIXES = _build_alternation("""
    what who how why please question query task summarize summarise explain describe list find
    tell give show extract identify compare translate answer review analyze analyse write rewrite
    read highlight calculate quote check outline draft classify evaluate proofread tl;dr tldr
    count compute determine locate search verify estimate assess clarify suggest recommend
""")
_CHINESE_REQUEST_PREFIXES = _build_alternation("""
    请 請 帮我 幫我 问题 問題 总结 總結 概括 概述 列出 找出 解释 解釋 翻译 翻譯
    提取 回答 告诉 告訴 简述 列举 列舉 查找 给出 給出
""")
# These words also start statements, so they match only if the text does not end with a period or
# colon.
_QUESTION_PREFIXES = _build_alternation("""
    where when which whose is are was were do does did has have can could should would
""")
_REQUEST = re.compile(
    r"？|\?(?!\w)"
    r"|(?:^|[.!:,]\s|[。，：])[\s*#>\ufeff]{0,8}"
    rf"(?:(?:{_REQUEST_PREFIXES})\b|{_CHINESE_REQUEST_PREFIXES})"
    r"|^\s{0,8}(?:I(?: want| need| would like|['’]d like)\b|(?:can|could) you\b|我想|我需要)"
    rf"|^\s{{0,8}}(?:{_QUESTION_PREFIXES}) (?![^\n]{{0,400}}[.:]\s{{0,8}}\Z)"
    r"|(?:什么|什麼|多少|哪些|如何|吗|嗎|呢|[谁誰]|哪[里裡])\W{0,3}\Z"
    # Chinese interrogatives can appear mid-sentence, and the question mark is often omitted.
    r"|(?:什[么麼]|多[少久]|哪|[为為]何|怎[么麼样樣]|是否|[几幾](?!乎))[^\n。；]{0,30}\s{0,8}\Z",
    re.IGNORECASE,
)
_FUNCTION_WORDS = _build_alternation("""
    a about above all an and any are as at be been below by can could did do does following for
    from give had has have how i if in into is it its me my of on or our please s should so tell
    that the their there these they this those to us was we were what when where which who whom
    why will with would you your question answer
    after also before being between both but during each either etc even he her him his just many
    may might more most much must no nor not only other out over shall she some such than them
    then toward towards under up upon whether while within without e g
    consider describe discuss discussed document explain happen happened happens include includes
    including know mention mentioned mentions need said say summarise summarize talk talked think
    want
""")
_FUNCTION_WORD = re.compile(
    rf"\b(?:{_FUNCTION_WORDS})\b|请问|請問|什么|什麼|多少|哪些", re.IGNORECASE
)
# Words that request a summary or refer to the whole document. They are useless as query terms.
_GENERIC_WORDS = _build_alternation(r"""
    summar\w+ overview outline gist tl;?dr recap main key important points? ideas? takeaways?
    brief\w* short concise\w* write provide read few one two three five \d+ sentences? words?
    bullets? paragraphs? whole entire attached documents? text articles? annual reports? files?
    papers? transcripts? contracts? agreements? meetings? content says?
""")
_GENERIC_CHINESE_WORDS = _build_alternation("""
    请 請 帮我 幫我 总结 總結 概括 概述 摘要 归纳 简要 简述 一下 全文 本文 这份 这篇 這份 這篇
    这个 以上 以下 上面 下面 上述 文档 文檔 文件 文章 年度 报告 報告 年报 合同 会议 主要 核心
    内容 內容 要点 重点 讲了 说了 的 是
""")
_GENERIC_WORD = re.compile(rf"\b(?:{_GENERIC_WORDS})\b|{_GENERIC_CHINESE_WORDS}", re.IGNORECASE)
_LABEL = re.compile(r"[^a-z\u3040-\u9fff]*|[#\[(].*|\w+ [\d.]+", re.DOTALL)
_SUMMARY = re.compile("summar|overview|tl;?dr|总结|總結|概括|概述|摘要", re.IGNORECASE)
_TASK = re.compile(
    rf"{_SUMMARY.pattern}|\b(?:extract|translate|classify|review|analy[sz]e|rewrite)\b"
    "|提取|翻[译譯]|分[析类類]|[审審][查阅閱]",
    re.IGNORECASE,
)


def is_request(text: str) -> bool:
    return _REQUEST.search(text) is not None


def is_explicit_request(request: str) -> bool:
    """Whether `request` starts with a request phrase or ends with a question mark."""
    match = _REQUEST.search(request)
    return bool(match and not match.start()) or request.rstrip().endswith(("?", "？"))


def has_task_instruction(system_text: str) -> bool:
    """Whether `system_text` specifies a task, such as summarizing, and not only a role."""
    return _TASK.search(system_text) is not None


def is_document_content(text: str) -> bool:
    """Whether `text` resembles a document's title, label or body paragraph."""
    label = _LABEL.fullmatch(text.strip("\ufeff \t\r\n"))
    return label is not None or is_document_title(text) or len(SENTENCE_END.findall(text + " ")) > 2


def is_generic_request(request: str) -> bool:
    """Whether `request` has no specific search terms, as in "summarize this"."""
    return not extract_search_terms(_GENERIC_WORD.sub(" ", request)).size


def is_summary_request(request: str) -> bool:
    return _SUMMARY.search(request) is not None and is_generic_request(request)


def extract_search_terms(request: str) -> TermArray:
    return extract_terms(remove_function_words(request))


def remove_function_words(request: str) -> str:
    """Remove the stop words and the verbs that are common to all requests."""
    return transform_except_abbreviations(request, partial(_FUNCTION_WORD.sub, " "))
