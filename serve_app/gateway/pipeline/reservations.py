"""Reserves, after admission, the engine work that could not be stopped once it has started."""

import dataclasses

from serve_app.config.gateway import TimeoutConfig
from serve_app.gateway.lease_meter import LeaseMeter
from serve_app.gateway.pipeline.admission import AdmissionState, ExtraImageTokens
from serve_app.gateway.pipeline.engine_proxy import EngineProxy
from serve_app.gateway.pipeline.routed_request import RoutedRequest
from serve_app.protocol.context_report import BUDGET_LIMIT_ADVICE
from serve_app.protocol.errors import ApiError

# Optional worst-case reservations stop at this share of a budget, so they barely affect admission.
_MAX_OPTIONAL_RESERVED_SHARE = 0.05


async def reserve_image_tokens(
    state: AdmissionState,
    routed: RoutedRequest,
    meter: LeaseMeter,
    proxy: EngineProxy,
    timeouts: TimeoutConfig,
) -> RoutedRequest | None:
    """Reserve a prompt's images at the engine's count, or else at the whole context window.

    Return None if the budget cannot cover them now. The next admission then includes
    `state.extra_image_tokens`, and throttles or refuses the request like any other.
    """
    assert routed.endpoint
    window = routed.endpoint.window
    # Only images make the gateway's own count inexact.
    if routed.is_count_exact or not meter.is_limited:
        return routed
    measured_tokens = rejection = None
    try:
        measured_tokens = await proxy.fetch_prompt_tokens(routed, timeouts)
    except ApiError as error:
        rejection = error
    routed = dataclasses.replace(routed, measured_prompt_tokens=measured_tokens)
    prompt_tokens = measured_tokens or window
    if state.extra_image_tokens or await meter.try_reserve_tokens(
        prompt_tokens + routed.output_step_tokens
    ):
        return routed
    if rejection:
        # Waiting for a whole context window of budget would block the app's queue, only to fail.
        raise rejection
    extra_tokens = max(0, prompt_tokens - routed.report.input_tokens)
    state.extra_image_tokens = ExtraImageTokens(extra_tokens, is_upper_bound=not measured_tokens)
    state.context.add_decision("admit", f"images need up to {extra_tokens} more tokens")
    return None


async def reserve_unmetered_output(routed: RoutedRequest, meter: LeaseMeter) -> RoutedRequest:
    """Decide whether the output is metered. If it is not, reserve all of it."""
    request, total_tokens = routed.request, routed.prompt_tokens + routed.max_output_tokens
    if not routed.max_output_tokens:
        return dataclasses.replace(routed, is_metered=False)
    if request.is_meterable:
        # vLLM parses tool calls differently in a stream, so prefer its non-streaming response.
        is_unmetered = (
            request.can_call_tools
            and not request.options.stream
            and (
                total_tokens <= meter.reserved_tokens
                or meter.compute_reserved_share(total_tokens) <= _MAX_OPTIONAL_RESERVED_SHARE
            )
            and await meter.try_reserve_tokens(total_tokens)
        )
        return dataclasses.replace(routed, is_metered=False) if is_unmetered else routed
    output_limit = routed.output_limit
    if not await meter.try_reserve_tokens(total_tokens):
        output_tokens = meter.reserved_tokens - routed.prompt_tokens
        output_limit = max(1, output_tokens // routed.sequence_count)
        routed.report.record_output_limit(output_limit, BUDGET_LIMIT_ADVICE)
    return dataclasses.replace(routed, output_limit=output_limit, is_metered=False)
