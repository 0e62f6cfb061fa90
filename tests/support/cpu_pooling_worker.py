"""A vLLM worker for pooling models that runs the forward pass with transformers.

It supports mean pooling and BERT cross-encoders. Only vLLM's environment can import this module.
"""

import torch
from transformers import AutoModel, AutoModelForSequenceClassification
from vllm.v1.outputs import ModelRunnerOutput

from tests.support.cpu_worker import CpuWorker


class CpuPoolingWorker(CpuWorker):
    @property
    def _is_classifier(self):
        return self.model_config.architecture.endswith("ForSequenceClassification")

    def load_model(self, **_):
        model_class = AutoModelForSequenceClassification if self._is_classifier else AutoModel
        self.model = model_class.from_pretrained(self.model_config.model)

    def get_kv_cache_layer_configs(self):
        return {}

    def get_supported_tasks(self):
        return ("classify",) if self._is_classifier else ("embed",)

    def execute_model(self, scheduler_output):
        requests = scheduler_output.scheduled_new_reqs
        return ModelRunnerOutput(
            req_ids=[request.req_id for request in requests],
            sampled_token_ids=[[] for _ in requests],
            pooler_output=[self._run_model(request) for request in requests],
        )

    @torch.inference_mode()
    def _run_model(self, request):
        input_ids = torch.tensor([request.prompt_token_ids])
        if not self._is_classifier:
            vector = self.model(input_ids).last_hidden_state[0].mean(0)
            return vector / vector.norm()
        # vLLM passes the range of the document's tokens.
        document_start, _ = request.pooling_params.extra_kwargs["compressed_token_type_ids"]
        token_type_ids = (torch.arange(input_ids.shape[1]) >= document_start).long()[None]
        return self.model(input_ids, token_type_ids=token_type_ids).logits[0]
