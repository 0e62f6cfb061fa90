"""Builds the summary model's prompt, and bounds the tokens that summarization may use."""

from serve_app.config.policy import TruncatePolicy
from serve_app.protocol.prompt import Message
from serve_app.text.language.sentences import is_chinese

# The maximum summary length as a fraction of its chunk. A longer one saves too few tokens.
MAX_SUMMARY_RATIO = 0.5
# Assumed bound on summary model tokens per pool token. Small vocabularies encode Chinese as bytes.
_MAX_TOKENIZER_RATIO = 1.5
# The instruction and the chat template, per call.
CALL_OVERHEAD_TOKENS = 200
MAX_SUMMARY_ROUNDS = 2

_ENGLISH_INSTRUCTION = (
    "Summarize the text below in at most {size} words. Keep names, dates, obligations and "
    "conclusions. Copy figures exactly, and add nothing that the text does not say. "
    "Reply with the summary alone."
)
_CHINESE_INSTRUCTION = (
    "请用不超过{size}字概括下文。保留名称、日期、义务和结论，数字照抄原文，"
    "不要添加原文没有的内容。只输出摘要。"
)


def build_summary_messages(chunk: str, max_tokens: int) -> list[Message]:
    """Build the messages that request a summary within `max_tokens`, in the language of `chunk`."""
    instruction = (_CHINESE_INSTRUCTION if is_chinese(chunk) else _ENGLISH_INSTRUCTION).format(
        size=max(1, max_tokens * 2 // 3)
    )
    return [{"role": "user", "content": f"{instruction}\n\n{chunk}"}]


def compute_summary_budget(policy: TruncatePolicy, original_tokens: int, target_tokens: int) -> int:
    """Return the maximum input and output tokens of the summary model for one request.

    The `ChunkSummarizer` enforces this budget. Chunks that it rejects get an extractive summary.
    """
    settings = policy.summarize_first
    if settings.summary_model is None or "summarize_first" not in policy.order:
        return 0
    output_tokens = min(
        target_tokens, original_tokens * min(settings.target_ratio or 1, MAX_SUMMARY_RATIO)
    )
    # Each later round reads the previous round's output, and writes no more than that.
    text_tokens = original_tokens + output_tokens * (2 * MAX_SUMMARY_ROUNDS - 1)
    call_count = MAX_SUMMARY_ROUNDS * (2 * original_tokens // settings.chunk_tokens + 1)
    return int(text_tokens * _MAX_TOKENIZER_RATIO) + call_count * CALL_OVERHEAD_TOKENS
