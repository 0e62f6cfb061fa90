"""Derives audit findings and advice from the counts of one app, user or endpoint."""

from collections.abc import Iterator, Mapping

from serve_app.config.health import AppHealthConfig
from serve_app.protocol.internal.signals import FINISH_CATEGORIES, SignalCounts
from serve_app.storage.reports.diagnosis import diagnose_efficiency
from serve_app.storage.reports.models import AuditFinding

# The minimum ratios at which an input or output pattern, or a rejection cause, is reported.
_MIN_PATTERN_RATIO, _MIN_REJECTION_RATIO = 0.25, 0.02
_REJECTION_ADVICE = {
    "overflows": (
        "were refused as too long",
        "Shorten the prompt, or add a shrinking strategy such as paragraph_rank to "
        "truncate_policy.order. Inputs to embed or rerank are never shrunk, so split them. "
        "A refused request's context_report names the limit that it exceeded.",
    ),
    "over_budget": (
        "exceeded the whole budget",
        "Retries cannot succeed. Shorten the prompt, or raise the budget that the error names.",
    ),
    "throttled": (
        "were refused because the app's window budget was exhausted",
        "Lower the request rate and honour Retry-After, or raise window_total_tokens.",
    ),
    "out_of_quota": (
        "were refused because the department's monthly quota was exhausted",
        "Request a grant, or raise monthly_tokens. Retries fail until the quota resets.",
    ),
    "errors": (
        "failed at the gateway or an engine",
        "The console's breakdown by error names the cause. For queue timeouts, "
        "`weighbridge plan` computes the required replica count.",
    ),
}
_EMPTY_RESPONSE_ADVICE = {
    "control_chars": "Remove the control characters, or enable truncate_policy.sanitize.",
    "replacement_chars": "Decode the source with its original encoding before sending it.",
    "repeated_blocks": "Deduplicate the blocks, and check whether the empty response rate falls.",
}


def build_signal_counts(counts: Mapping[str, int]) -> SignalCounts:
    """Converts ledger measures to the keys that `SignalCounts` uses."""
    signal_counts = SignalCounts(counts)
    signal_counts["answers"] = sum(counts[finish] for finish in FINISH_CATEGORIES)
    for name, count in counts.items():
        if name.startswith(("any_", "empty_")):
            signal_counts[name.replace("_", " ", 1)] = count
    return signal_counts


def collect_findings(
    signal_counts: SignalCounts, health_config: AppHealthConfig
) -> list[AuditFinding]:
    """Samples smaller than `health_config.min_requests` are too noisy, and yield no findings."""
    has_min_responses = signal_counts["answers"] >= health_config.min_requests
    has_min_requests = signal_counts["requests"] >= health_config.min_requests
    return [
        *(_iter_response_findings(signal_counts, health_config) if has_min_responses else ()),
        *(_iter_request_findings(signal_counts) if has_min_requests else ()),
    ]


def _iter_response_findings(
    signal_counts: SignalCounts, health_config: AppHealthConfig
) -> Iterator[AuditFinding]:
    signals, response_count = signal_counts.compute_signals(), signal_counts["answers"]
    if signals.unusable_count > health_config.max_empty_share * response_count:
        # Diagnose only the unusable responses; the other findings cover the rest.
        unusable_counts = {
            name: count
            for name, count in signal_counts.items()
            if name.startswith(("empty", "content_filter"))
        }
        yield AuditFinding(
            "empty_answers",
            "; ".join(
                diagnose_efficiency(SignalCounts(unusable_counts | {"answers": response_count}))
            ),
            _select_empty_response_advice(signal_counts, signals.unusable_count),
        )
    if signals.efficiency is not None and signals.efficiency < health_config.min_efficiency:
        yield AuditFinding(
            "low_efficiency",
            f"an answer of {signal_counts['output'] // response_count:,} tokens requires "
            f"a prompt of {signal_counts['input'] // response_count:,}",
            "Send only the passages relevant to the question, or set single_request_max_tokens "
            "with paragraph_rank, so that the gateway selects them.",
        )
    if signals.fragmentation and signals.fragmentation > health_config.max_fragmentation:
        yield AuditFinding(
            "fragmentation",
            f"a summarised document required {signals.fragmentation:.0f} calls",
            "Raise summarize_first.chunk_tokens, or use paragraph_rank, which needs no summaries.",
        )
    patterns = {
        "control_characters": (
            "any control_chars",
            "prompts had control characters",
            "Fix the text extraction, or enable truncate_policy.sanitize.",
        ),
        "replacement_characters": (
            "any replacement_chars",
            "prompts had replacement characters",
            "The client sent incorrectly decoded text. Decode it with its original encoding.",
        ),
        "repeated_blocks": (
            "any repeated_blocks",
            "prompts had repeated blocks",
            "Remove duplicate blocks. For prompts over their limit, put deduplicate before the "
            "other strategies in truncate_policy.order.",
        ),
        "length_stops": (
            "length",
            "answers stopped at their output limit",
            "If the truncation is unintended, raise max_tokens or request shorter responses.",
        ),
    }
    for kind, (measure, description, advice) in patterns.items():
        if signal_counts[measure] >= _MIN_PATTERN_RATIO * response_count:
            yield AuditFinding(
                kind, f"{signal_counts[measure] / response_count:.0%} of {description}", advice
            )


def _select_empty_response_advice(signal_counts: SignalCounts, unusable_count: int) -> str:
    for anomaly, advice in _EMPTY_RESPONSE_ADVICE.items():
        if 2 * signal_counts[f"empty {anomaly}"] >= unusable_count:
            return advice
    return "Input anomalies do not explain most of them. Test sample prompts on the model directly."


def _iter_request_findings(signal_counts: SignalCounts) -> Iterator[AuditFinding]:
    request_count = signal_counts["requests"]
    for kind, (description, advice) in _REJECTION_ADVICE.items():
        if signal_counts[kind] >= _MIN_REJECTION_RATIO * request_count:
            yield AuditFinding(
                kind, f"{signal_counts[kind]:,} of {request_count:,} requests {description}", advice
            )
    if signal_counts["shrunk"] >= _MIN_PATTERN_RATIO * request_count:
        yield AuditFinding(
            "often_shrunk",
            f"{signal_counts['shrunk'] / request_count:.0%} of requests were shrunk, "
            f"by {signal_counts['saved_tokens'] // signal_counts['shrunk']:,} tokens each",
            "Run a policy trial in the console to inspect the removed text, and pin required text "
            "with always_keep.",
        )
