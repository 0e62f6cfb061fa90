"""Validates the policies that app owners submit through the console."""

from contextlib import suppress

from pydantic import ValidationError

from serve_app.config.base import format_validation_errors, get_program_size
from serve_app.config.gateway import AppConfig, GatewayConfig
from serve_app.config.policy import ParagraphRankConfig, TruncatePolicy
from serve_app.config.serve_file import filter_dicts
from serve_app.protocol.errors import BadRequestError

_MAX_ITEMS = 2000
_MAX_PATTERNS = 100
_MAX_PATTERN_LENGTH = 1000
_MAX_REGEX_INSTRUCTIONS = 30_000
_MAX_DEADLINE_S = 600


def list_summary_models(config: GatewayConfig, app: AppConfig) -> list[str]:
    """Lists the summary models allowed for `app`: its own pools and the Summarizers."""
    models = config.get_allowed_models(app).values()
    summarizers = config.pools_by_name.keys() - {pool.name for pool in config.pools}
    return sorted(
        {
            *(pool_name for model in models for pool_name in model.pools),
            *summarizers,
            *filter(None, [app.truncate_policy.summarize_first.summary_model]),
        }
    )


def list_rerankers(config: GatewayConfig) -> list[str]:
    referenced_rerankers = (policy.paragraph_rank.reranker for policy in config.policies)
    return sorted({*filter(None, referenced_rerankers), *config.rerankers})


def check_policy_size(raw_policy: object) -> None:
    """Bounds `raw_policy`, because validation runs on an event loop that all apps share."""
    stack, item_count = [raw_policy], 0
    while stack:
        value = stack.pop()
        if isinstance(value, dict | list):
            if (item_count := item_count + len(value)) > _MAX_ITEMS:
                raise _build_validation_error([f"it has more than {_MAX_ITEMS:,} keys and items"])
            stack += value.values() if isinstance(value, dict) else value
        elif isinstance(value, int) and abs(value) >= 2**63:
            raise _build_validation_error(
                ["an integer is too large: its magnitude must be below 2**63"]
            )


def validate_owner_policy(
    raw_policy: object, config: GatewayConfig, app: AppConfig
) -> TruncatePolicy:
    """Parses `raw_policy`, or raises BadRequestError with the list of errors.

    Values from the app's file policy are exempt from the limits, so that it can always be restored.
    """
    check_policy_size(raw_policy)
    file_policy = app.truncate_policy
    _check_pattern_limits(raw_policy, file_policy.paragraph_rank)
    try:
        policy = TruncatePolicy.model_validate(raw_policy)
    except ValidationError as error:
        raise _build_validation_error(format_validation_errors(error)) from None
    errors = [
        f"{'.'.join(key_path)}: {name!r:.80} is not one that this app may use: "
        f"{', '.join(allowed_models) or 'none'}"
        for key_path, name, allowed_models in _find_disallowed_models(policy, config, app)
    ]
    errors += policy.paragraph_rank.find_unknown_type_errors(config.all_span_types)
    max_deadline_s = max(_MAX_DEADLINE_S, _get_max_deadline(file_policy))
    if (deadline_s := _get_max_deadline(policy)) > max_deadline_s:
        errors.append(f"a deadline may be {max_deadline_s:g} s at most, got {deadline_s:g} s")
    if errors:
        raise _build_validation_error(errors)
    return policy


def _get_max_deadline(policy: TruncatePolicy) -> float:
    return max(policy.summarize_first.deadline, policy.paragraph_rank.rerank_deadline)


def _build_validation_error(errors: list[str]) -> BadRequestError:
    return BadRequestError(f"The policy is not valid: {'; '.join(errors[:20])}.", "policy")


def drop_disallowed_settings(
    policy: TruncatePolicy, config: GatewayConfig, app: AppConfig
) -> TruncatePolicy:
    """Removes models and span types that `app` may not use. Returns `policy` itself if none."""
    rank_config, span_types = policy.paragraph_rank, config.all_span_types
    if rank_config.find_unknown_type_errors(span_types):
        weights = [rule for rule in rank_config.weights if rule.pattern or rule.type in span_types]
        rank_config = rank_config.model_copy(update={"weights": weights})
        policy = policy.model_copy(update={"paragraph_rank": rank_config})
    if not (policy.summarize_first.summary_model or policy.paragraph_rank.reranker):
        return policy
    for (section, key), _, _ in _find_disallowed_models(policy, config, app):
        cleared_section = getattr(policy, section).model_copy(update={key: None})
        policy = policy.model_copy(update={section: cleared_section})
    return policy


def _find_disallowed_models(
    policy: TruncatePolicy, config: GatewayConfig, app: AppConfig
) -> list[tuple[tuple[str, str], str, list[str]]]:
    model_references = (
        (
            ("summarize_first", "summary_model"),
            policy.summarize_first.summary_model,
            list_summary_models(config, app),
        ),
        (("paragraph_rank", "reranker"), policy.paragraph_rank.reranker, list_rerankers(config)),
    )
    return [
        (key_path, name, allowed_models)
        for key_path, name, allowed_models in model_references
        if name and name not in allowed_models
    ]


def _check_pattern_limits(raw_policy: object, file_rank_config: ParagraphRankConfig) -> None:
    """Must run before pydantic's validation, which compiles every pattern."""
    rank_config = raw_policy.get("paragraph_rank") if isinstance(raw_policy, dict) else None
    if not isinstance(rank_config, dict):
        return
    always_keep, weights = rank_config.get("always_keep"), filter_dicts(rank_config.get("weights"))
    patterns = [
        *(always_keep if isinstance(always_keep, list) else []),
        *(weight.get("pattern") for weight in weights),
    ]
    file_patterns = [
        *file_rank_config.always_keep,
        *(weight.pattern for weight in file_rank_config.weights),
    ]
    patterns = [pattern for pattern in patterns if pattern not in file_patterns]
    if len(patterns) > _MAX_PATTERNS or any(len(str(p)) > _MAX_PATTERN_LENGTH for p in patterns):
        raise _build_validation_error(
            [
                f"paragraph_rank: at most {_MAX_PATTERNS} patterns and weights are allowed, "
                f"of at most {_MAX_PATTERN_LENGTH} characters each"
            ]
        )
    instruction_count = 0
    for pattern in patterns:
        with suppress(ValueError):
            instruction_count += get_program_size(pattern) if isinstance(pattern, str) else 0
        if instruction_count > _MAX_REGEX_INSTRUCTIONS:
            raise _build_validation_error(
                [f"paragraph_rank: with {pattern!r:.80} the patterns are too complex"]
            )
