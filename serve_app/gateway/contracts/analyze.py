"""`/v1/analyze`: routes each span by its rule, in descending order of weighted score."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import islice

from serve_app.common.cache import hash_text
from serve_app.config.base import compile_pattern
from serve_app.config.rules import RoutingRule
from serve_app.gateway.contracts.documents import Contract, load_contracts
from serve_app.gateway.contracts.model_calls import (
    BUDGET_EXHAUSTED,
    ModelCallSession,
    ResultLine,
    ResultStream,
    map_as_completed,
)
from serve_app.gateway.contracts.rule_matching import render_template, select_arm, select_rule
from serve_app.gateway.contracts.schemas import AnalyzeBody, get_source
from serve_app.gateway.contracts.spans import request_spans, serialize_span
from serve_app.text.spans.job import SpanResult, TypedSpan

_MAX_MATCHES = 100


async def analyze_contract(session: ModelCallSession, body: AnalyzeBody) -> ResultStream:
    (contract,) = await load_contracts(session, get_source(body, "text", "file"))
    span_result = await request_spans(session, contract.text)
    analyzer = _ContractAnalyzer(session, contract, body.instruction)
    return ResultStream(len(span_result.spans), analyzer.stream_results(span_result))


class _ContractAnalyzer:
    def __init__(self, session: ModelCallSession, contract: Contract, instruction: str) -> None:
        self._session, self._contract, self._instruction = session, contract, instruction
        snapshot, record = session.pipeline.get_snapshot(), session.context.record
        # The same user, or the same document if there is no user, gets the same rules and arms.
        self._sticky_key = record.user.encode() if record.user else hash_text(contract.text)
        rollouts = snapshot.select_rollouts(
            session.app, record.model, record.endpoint, lambda: self._sticky_key
        )
        session.context.record_rollouts(rollouts)
        self._rules = next(
            (rollout.rules for rollout in rollouts if rollout.rules is not None),
            snapshot.config.rules,
        )

    async def stream_results(self, span_result: SpanResult) -> AsyncGenerator[ResultLine]:
        sorted_spans = sorted(span_result.spans, key=lambda span: -span.weighted_score)
        async with aclosing(map_as_completed(sorted_spans, self._analyze_span)) as results:
            async for result in results:
                yield result
        warnings = [*self._contract.warnings, *span_result.warnings]
        yield self._session.build_summary_line() | ({"warnings": warnings} if warnings else {})

    async def _analyze_span(self, span: TypedSpan) -> ResultLine:
        session, text = self._session, self._contract.text[span.start : span.end]
        app = session.app.app
        rule = select_rule(
            self._rules, app, span, text, session.pipeline.router_client.pool_utilization
        )
        arm_index = select_arm(rule, app, self._sticky_key)
        result: ResultLine = serialize_span(span, self._contract) | {
            "rule": rule.name,
            "arm": arm_index + 1,
            "tokens_used": 0,
            "finish_reason": None,
        }
        errors: list[str | None] = []
        for step in (rule.use[arm_index], *rule.fallback):
            label = _format_rule_label(rule, arm_index, len(errors))
            if step.extract:
                return (
                    result | self._extract_matches(step.extract, text, label) | {"errors": errors}
                )
            model = step.model or session.model
            prompt = render_template(
                step.template, text=text, instruction=self._instruction, type=span.type
            )
            response = await session.call_model(
                model, [{"role": "user", "content": prompt}], step.max_tokens, step.timeout, label
            )
            result["tokens_used"] += response.charged_tokens
            if response.text and response.text.strip():
                return result | {
                    "status": "answered",
                    "model": model,
                    "answer": response.text,
                    "finish_reason": response.finish_reason,
                    "errors": errors,
                }
            errors.append(response.error or "empty_answer")
        status = "skipped" if set(errors) == {BUDGET_EXHAUSTED} else "failed"
        return result | {"status": status, "model": None, "answer": None, "errors": errors}

    def _extract_matches(self, pattern: str, text: str, label: str) -> ResultLine:
        with self._session.open_call_context(None, label):
            match_iterator = islice(compile_pattern(pattern).finditer(text), _MAX_MATCHES)
            matches = [match.group() for match in match_iterator if match.group()]
        return {"status": "extracted", "model": None, "answer": "\n".join(matches)}


def _format_rule_label(rule: RoutingRule, arm_index: int, failure_count: int) -> str:
    """Format the value of the ledger's `rule` column."""
    if failure_count:
        return f"{rule.name}/fallback {failure_count}"
    return f"{rule.name}/arm {arm_index + 1}" if len(rule.use) > 1 else rule.name
