"""Estimates the prompt tokens that a replica has yet to prefill, which delay a new request."""

from dataclasses import dataclass, field

from serve_app.engines.probe import EngineLoad

# The minimum number of prompt tokens that vLLM prefills in one step.
PREFILL_STEP_TOKENS = 2048


@dataclass(slots=True)
class PrefillBacklog:
    tokens: int = 0
    _prompt_tokens: dict[str, int] = field(default_factory=dict)
    # Remaining tokens of the prompts not known to be prefilled, oldest first.
    _pending_tokens: dict[str, int] = field(default_factory=dict)

    def add_prompt(self, lease_id: str, prompt_tokens: int) -> None:
        self._prompt_tokens[lease_id] = self._pending_tokens[lease_id] = prompt_tokens
        self.tokens += prompt_tokens

    def remove_prompt(self, lease_id: str) -> None:
        self._prompt_tokens.pop(lease_id, None)
        self.tokens -= self._pending_tokens.pop(lease_id, 0)

    def update_from_load(self, load: EngineLoad, leased_sequences: int) -> None:
        """Engines prefill in order, so every started prompt but the last is complete."""
        unstarted_count = max(load.waiting_requests, leased_sequences - load.running_requests)
        lease_ids = list(self._pending_tokens)
        started_count = max(0, len(lease_ids) - unstarted_count)
        if not started_count:
            return
        # KV cache usage gives the progress of the last started prompt. A shared prefix uses no
        # extra KV cache and would stay pending forever, so each report counts as at least one step.
        unstarted_tokens = {
            lease_id: self._pending_tokens[lease_id] for lease_id in lease_ids[started_count:]
        }
        last_started_id = lease_ids[started_count - 1]
        uncached_tokens = (
            sum(self._prompt_tokens.values()) - sum(unstarted_tokens.values()) - load.kv_used_tokens
        )
        remaining_tokens = min(
            uncached_tokens, self._pending_tokens[last_started_id] - PREFILL_STEP_TOKENS
        )
        self._pending_tokens = (
            {last_started_id: remaining_tokens} if remaining_tokens > 0 else {}
        ) | unstarted_tokens
        self.tokens = sum(self._pending_tokens.values())
