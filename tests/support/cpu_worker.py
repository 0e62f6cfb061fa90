"""A vLLM worker that runs the forward pass with transformers, since the wheel has no CPU kernels.

The HTTP server, renderer, scheduler, block accounting and metrics stay vLLM's own. Penalties,
top-p, top-k and images are unsupported, logprobs are synthetic, and prefix-cache hits are
recomputed. With CPU_WORKER_STEP_MS set, no model is loaded: each step sleeps and generates " the",
or the next token of an answer that the prompt gives in hexadecimal UTF-8, as `answer-hex:4869;`.

Only vLLM's environment can import this module.
"""

import os
import re
import time

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase


class CpuWorker(WorkerBase):
    def init_device(self):
        self.requests = {}
        self.step_ms = os.environ.get("CPU_WORKER_STEP_MS")

    def load_model(self, **_):
        config = self.model_config
        if self.step_ms:
            self.tokenizer = AutoTokenizer.from_pretrained(config.tokenizer)
            self.filler_token_id = self.tokenizer.encode(" the")[-1]
        else:
            self.model = AutoModelForCausalLM.from_pretrained(config.model, dtype=config.dtype)

    def get_kv_cache_layer_configs(self):
        config = self.model_config
        spec = AttentionSpec(
            block_size=self.cache_config.block_size,
            dtype=config.dtype,
            num_kv_heads=config.get_total_num_kv_heads(),
            head_size=config.get_head_size(),
        )
        layers = range(config.hf_text_config.num_hidden_layers)
        return {f"model.layers.{i}.attn": FullAttentionManager.layer_config(spec) for i in layers}

    def get_supported_kv_cache_layouts(self):
        return ["LBHNC"]

    def determine_available_memory(self):
        return self.cache_config.kv_cache_memory_bytes or 1 << 30

    def initialize_from_config(self, _):
        pass

    def compile_or_warm_up_model(self):
        return CompilationTimes(0.0, 0.0)

    def get_supported_tasks(self):
        return ("generate",)

    def probe_forward(self):
        pass

    def reset_encoder_cache(self):
        pass

    def execute_model(self, scheduler_output):
        for request_id in scheduler_output.finished_req_ids | (
            scheduler_output.preempted_req_ids or set()
        ):
            self.requests.pop(request_id, None)
        cached_requests = scheduler_output.scheduled_cached_reqs
        computed_tokens = dict(
            zip(cached_requests.req_ids, cached_requests.num_computed_tokens, strict=True)
        )
        for new_request in scheduler_output.scheduled_new_reqs:
            tokens = list(new_request.prefill_token_ids)
            self.requests[new_request.req_id] = (
                tokens,
                new_request.sampling_params,
                DynamicCache(),
                self._parse_answer(tokens),
            )
            computed_tokens[new_request.req_id] = new_request.num_computed_tokens
        self.end_positions = {
            request_id: computed_tokens[request_id] + token_count
            for request_id, token_count in scheduler_output.num_scheduled_tokens.items()
        }
        # Returning None makes vLLM call `sample_tokens`.
        return None if self.end_positions else ModelRunnerOutput(req_ids=[], sampled_token_ids=[])

    @torch.inference_mode()
    def sample_tokens(self, grammars):
        masks = {}
        if grammars:
            request_ids = grammars.structured_output_request_ids
            masks = dict(zip(request_ids, grammars.grammar_bitmask, strict=True))
        if self.step_ms:
            time.sleep(float(self.step_ms) / 1000)
        sampled_tokens = [
            self._run_step(request_id, end, masks.get(request_id))
            for request_id, end in self.end_positions.items()
        ]
        return ModelRunnerOutput(
            req_ids=list(self.end_positions),
            sampled_token_ids=sampled_tokens,
            logprobs=self._build_logprobs(sampled_tokens),
        )

    def _parse_answer(self, prompt_token_ids):
        prompt = self.tokenizer.decode(prompt_token_ids) if self.step_ms else ""
        if not (match := re.search(r"answer-hex:([0-9a-f]+);", prompt)):
            return iter(())
        answer = self.tokenizer.encode(bytes.fromhex(match[1]).decode(), add_special_tokens=False)
        return iter([*answer, self.tokenizer.eos_token_id])

    def _build_logprobs(self, sampled_tokens):
        """Each row has the sampled token, then the top tokens, of which it is the first."""
        counts = [self.requests[request_id][1].logprobs for request_id in self.end_positions]
        if all(count is None for count in counts):
            return None
        offsets = np.array([0, *range(max(filter(None, counts), default=0))])
        token_ids = np.array([tokens or [0] for tokens in sampled_tokens]) + offsets
        logprobs = -(token_ids[:, :1] % 7 / 8 + offsets).astype(np.float32)
        return LogprobsLists(token_ids, logprobs, np.ones(len(sampled_tokens), dtype=np.int64))

    def _run_step(self, request_id, end, mask):
        tokens, sampling, cache, answer = self.requests[request_id]
        if not self.step_ms:
            input_ids = torch.tensor([tokens[cache.get_seq_length() : end]])
            output = self.model(input_ids, past_key_values=cache, logits_to_keep=1)
            logits = output.logits[0, -1].float()
            if mask is not None:
                allowed_bits = np.unpackbits(
                    mask.view(np.uint8), count=len(logits), bitorder="little"
                )
                logits[torch.from_numpy(allowed_bits == 0)] = -torch.inf
        if end < len(tokens):
            return []  # Chunked prefill is not complete.
        if self.step_ms:
            tokens.append(next(answer, self.filler_token_id))
        elif sampling.temperature == 0:
            tokens.append(int(logits.argmax()))
        else:
            tokens.append(int(torch.multinomial((logits / sampling.temperature).softmax(-1), 1)))
        return tokens[-1:]
