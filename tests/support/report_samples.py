"""A `truncate_policy` with a non-default value for every key, and sample documents."""

FULL_POLICY = {
    "on_full_text_task": "shrink",
    "shrinkable_system_tags": ["context", "知识"],
    "order": ["deduplicate", "summarize_first", "paragraph_rank", "route_to_larger_model"],
    "downgrade_after": 0.25,
    "sanitize": True,
    "summarize_first": {
        "chunk_tokens": 1000,
        "parallel": 2,
        "summary_model": "only",
        "target_ratio": 0.07,
        "deadline": 100.0,
    },
    "paragraph_rank": {
        "keep_ratio": 0.555,
        "preserve_order": False,
        "always_keep": ["^Section \\d+", " 关联交易 "],
        "weights": [{"type": "liability", "weight": 2.0}, {"pattern": "a,b", "weight": 0.0}],
        "reranker": "reranker",
        "rerank_deadline": 0.001,
    },
}
ENGLISH_TEXT = "\n\n".join(
    f"Part {n}. The café on floor {n} opens at {n} o'clock." for n in range(90)
)
CHINESE_TEXT = "\n\n".join(f"第{n}条 乙方应在{n}日内交付第{n}批货物。" for n in range(1, 60))
