"""The grammar of English and Chinese instructions: clauses, mood, and the scope of an object.

These patterns have function words and names of document parts. The verbs of tasks, an open class,
are learned from examples instead.
"""

import re


def _compile_pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


_DOCUMENT = (
    r"(?:text|document|doc|file|content|input|message|article|essay|paper|report|contract|"
    r"agreement|draft|manuscript|thesis|transcript|manual|letter|book|story|material|log|sheet|"
    r"spreadsheet|data|dataset|csv|pdf|thing)s?\b"
)
_PART = (
    r"(?:sentence|paragraph|section|clause|article|chapter|page|line|row|part|passage|table|"
    r"item|bullet|note|appendix|slide|word|term|phrase)s?"
)
DOCUMENT = _compile_pattern(
    rf"\b{_DOCUMENT}",
    r"文[档檔件章本字稿]|[报報]告|年[报報]|合同|[协協][议議]|[论論]文|稿|材料|[资資]料|[内內]容|[原正]文",
)
WHOLE_TEXT = _compile_pattern(
    rf"\b(?:whole|entire|full|complete) (?:\w+ )?(?:{_DOCUMENT}|translation)",
    r"\b(?:in full|everything|throughout|all of (?:it|this)|(\w+)[- ](?:by|for)[- ]\1)\b",
    rf"\b(?:all|every|each)(?: single| of)?(?: the)? (?:{_PART}|occurrences?)\b",
    r"全[文篇]|通篇|完整|整[篇份本]|逐[字句段行条條页頁]|每一?[句段行]",
)
PARTIAL_OBJECT = _compile_pattern(
    rf"\b{_PART} (?:\d|(?-i:[IVX]+|[A-Z])\b|one|two|three|about|on\b|that|which|where|regarding|"
    r"concerning|relat|cover|mention|[\"“'‘])",
    r"\b(?:the|this|that) (?!following|above|attached|whole|entire)(?:(?!and )[\w'’-]+ ){0,3}"
    r"(?:sentence|paragraph|section|clause|line|row|word|term|phrase|part)\b"
    r"(?! \w+ (?:appear|occur))",
    rf"\b(?:first|second|third|last|final|opening) (?:\w+ )?{_PART}\b",
    r"\byour (?:\w+ )?(?:answer|repl|response|output)|^\w+ (?:only |[\"“'‘])",
    r"\b(?:title|heading|headline|abstract|introduction|conclusion|definition|question|quote)\b",
    r"第.{1,6}?[条條章节節段页頁句款项項行部]|(?:最后|最後|[开開][头頭]|前)[一两兩三几幾\d]*[句段页頁]",
    r"[这這那][句个個][话話词詞](?!.*出[现現])|[只仅僅](?![输輸返给給回]|需?要?[输輸给給])",
    r"[标標][题題]|[结結][论論]|引言|回答|答案|[条條]款|那一?[段节節章条條]|(?<![下上全])部分",
    r"(?:[关關][于於]|有[关關]|涉及).{1,20}的|[“「].{1,40}[”」]",
)
SUMMARY = _compile_pattern(
    r"\b(?:summar|tl;?dr|gist\b|overview|(?:key|main) (?:point|finding|idea|takeaway))",
    r"\b(?:in|to|into|as) (?:an? |under |about ){0,2}(?:\d+|one|two|three|five|few)[- ]"
    r"(?:word|sentence|bullet|paragraph)",
    r"[总總][结結]|概[括述]|摘要|要[点點]|大意|[\d百千] ?字",
)
QUESTION = _compile_pattern(
    r"^(?:what|who|whom|whose|why|when|where|which|how|is|are|was|were|does|did|"
    r"has|do (?!an? )|should|must)\b",
    r"什[么麼]|[谁誰哪]|多[少久重大高长長远遠]|[为為]何|是否(?!有|存在|可以|能)|如何|怎[么麼样樣]|了[吗嗎]",
)
ANAPHOR = _compile_pattern(r"\b(?:it|that|this|these|those|them)\b|[它这這那]")
_TEXT_REFERENCE = _compile_pattern(
    r"\b(?:it|this|these|those|them|here|above|below|following|attached|my)\b",
    r"[这這]|以[上下]|[上下][面文述列]|[文表][中里裡]",
)
_UNIVERSAL = _compile_pattern(
    r"\b(?:all|every\w*|each|any|whole|entire|throughout)\b|所有|全部|全文|整[篇份张張]|[每逐]"
)
_RECORDS = _compile_pattern(
    r"\b(?:rows?|columns?|records|entries|lines|log|table|data|csv|sheet|appears?|occurs?)\b",
    r"[一每少些]行|一列|列[的求]|表[格里裡中]|[记記][录錄]|名[单單]|[数數][据據]|日[志誌]|明[细細]"
    r"|流水|多少[条條笔筆]",
)
_LANGUAGE = _compile_pattern(
    r"\b(?:english|chinese|mandarin|french|german|spanish|portuguese|italian|dutch|russian|polish|"
    r"japanese|korean|arabic|hindi|turkish|vietnamese|thai|swedish|greek|hebrew|indonesian)\b",
    r"(?:[中英日韩韓法德俄泰汉漢]|西班牙|葡萄牙|意大利|阿拉伯|越南|白[话話])[文语語]|[简簡繁][体體]",
)
WORD_CLASSES = {
    "document": DOCUMENT,
    "reference": _TEXT_REFERENCE,
    "universal": _UNIVERSAL,
    "records": _RECORDS,
    "language": _LANGUAGE,
    "question": QUESTION,
}

# What may precede the verb of a request: "Now, could you please", "Your job is to".
_REQUEST_PREFIX = _compile_pattern(
    r"^[\W\d]*(?:(?:please|pls|kindly|carefully|now|just(?! the)|also|first|next|then|and|"
    r"always|ok|so|hi|hey|let['’]?s|(?:can|could|would|will) (?:you|u)(?: mind)?|"
    r"you (?:will|must|should|are to)|"
    r"(?:I|we)(?:['’]d| would)? (?:need|want|like)(?: you)? to|(?:your )?(?:task|job|goal) is to|"
    r"help(?: me| us)?(?: to| with)?)\b,? "
    r"|[请請](?![问問])你?|麻[烦煩]你?|[帮幫][我忙]|能不能|能否|[能可]以?(?=[帮幫])|你的任[务務]是){0,5}"
)
# A prohibition, a condition or a capability is not an instruction.
_NOT_DIRECTIVE = _compile_pattern(
    r"\b(?:do not|don['’]t|never|no need to|without|rather than|instead of|not an?)\b[^,]*",
    r"\b(?:(?:if|when|unless) (?:\w+ ){0,3}(?:asked|asks?|requested|necessary|needed)"
    r"|you (?:can|may))\b.*",
    r"(?:不要|不用|不必|不是|[无無]需|不需要|禁止|[请請]勿|(?<![错錯分特个個区區类類])[别別])[^，,]*",
    r"(?:如果|若|如需|必要时|你可以(?!.*[吗嗎])).*",
)
_REQUEST_MARKER = _compile_pattern(
    r"\b(?:please|pls|(?:needs?|want|['’]d like|would like|(?:can|could) (?:I|you))\b)",
    r"[请請帮幫把]|麻[烦煩]|[给給][我出]|[我你][想要需]|一[下遍]|需要|能否|[吗嗎吧]",
)
_DECLARATIVE = _compile_pattern(
    r"^(?:the|an?|this|that|these|those|all|each|every|no|such|I|we|you|he|she|it|they|there|our|"
    r"its|his|her|their|my|your|in|on|at|as|by|of|to|with|from|if|or|but)\b",
    r"^(?:(?!that |which |so |wh\w+ |if |how |you |I |it )\S+ ){1,12}"
    r"(?:is|are|was|were|has|have|had|shall|will|may|must|can|would|should)\b",
    r"^(?:本|[该該其他她]|我[们們]|[甲乙双雙各]方|公司)|[应應][当當将將]|不得|[是了已]",
)
_SENTENCE_BREAK = re.compile(r"[.!?;]+(?:\s+|$)|[。！？；：\n]|:(?:\s|$)")
_CLAUSE_BREAK = re.compile(r", |，| (?:and|but|then|so|while) |[并並]|然[后後]")


def split_sentences(instruction: str) -> list[str]:
    """Return the sentences, without prohibitions and conditions."""
    sentences = (
        remove_request_prefix(_NOT_DIRECTIVE.sub("", " ".join(sentence.split())))
        for sentence in _SENTENCE_BREAK.split(instruction)
    )
    return list(filter(None, sentences))


def split_clauses(sentence: str) -> list[str]:
    return list(filter(None, map(remove_request_prefix, _CLAUSE_BREAK.split(sentence))))


def remove_request_prefix(text: str) -> str:
    return _REQUEST_PREFIX.sub("", text).strip(" ,，?？")


def is_declarative(text: str) -> bool:
    return bool(_DECLARATIVE.search(text)) and not (
        _REQUEST_MARKER.search(text) or QUESTION.search(text)
    )


def may_apply_to_whole_text(text: str) -> bool:
    """False for a summary, for a task on a part, and for a question about a subject."""
    if SUMMARY.search(text) or (PARTIAL_OBJECT.search(text) and not WHOLE_TEXT.search(text)):
        return False
    return not QUESTION.search(text) or any(
        pattern.search(text) for pattern in (_TEXT_REFERENCE, _UNIVERSAL, _RECORDS)
    )


def mentions_document(text: str) -> bool:
    """Whether `text` names a document, as opposed to only "it" or "that"."""
    return bool(WHOLE_TEXT.search(text) or DOCUMENT.search(text))
