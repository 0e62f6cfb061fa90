"""Describes the likely causes of low token efficiency, from an app's signal counts."""

from serve_app.protocol.internal.signals import ANOMALY_DESCRIPTIONS, SignalCounts

# Causes that affect a smaller share of responses are not reported.
_MIN_SIGNIFICANT_SHARE = 0.25


def diagnose_efficiency(signal_counts: SignalCounts) -> list[str]:
    signals = signal_counts.compute_signals()
    response_count, unusable_count = signals.answers, signals.unusable_count
    findings = []
    if unusable_count:
        label = "empty or filtered" if signal_counts["content_filter"] else "empty"
        findings.append(f"{unusable_count:,} of {response_count:,} answers were {label}")
        findings += _describe_anomalies(signal_counts, "empty", unusable_count, f"{label} answers")
    if len(findings) < 2:
        findings += _describe_anomalies(signal_counts, "any", response_count, "prompts")
    if (length_count := signal_counts["length"]) > _MIN_SIGNIFICANT_SHARE * response_count:
        findings.append(
            f"{length_count / response_count:.0%} of answers stopped at their output limit"
        )
    if signals.fragmentation:
        findings.append(f"a summarised document required {signals.fragmentation:.0f} calls")
    if response_count and not findings:
        findings.append(
            f"a request reads {signal_counts['input'] // response_count:,} tokens "
            f"and writes {signal_counts['output'] // response_count:,}, with no input anomalies"
        )
    return findings


def _describe_anomalies(
    signal_counts: SignalCounts, key_prefix: str, total: int, label: str
) -> list[str]:
    counts = {kind: signal_counts[f"{key_prefix} {kind}"] for kind in ANOMALY_DESCRIPTIONS}
    if counts["control_chars"] == counts["nul_chars"]:
        del counts["control_chars"]
    return [
        f"{count / total:.0%} of {label} had {ANOMALY_DESCRIPTIONS[kind]}"
        for kind, count in counts.items()
        if count and count >= _MIN_SIGNIFICANT_SHARE * total
    ]
