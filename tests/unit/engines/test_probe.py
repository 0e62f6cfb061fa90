from serve_app.engines.probe import EngineLoad, parse_load


def test_load_is_summed_over_data_parallel_engines():
    metrics_text = "".join(
        f'vllm:num_requests_running{{engine="{index}"}} 2.0\n'
        f'vllm:num_requests_waiting{{engine="{index}"}} 1.0\n'
        f'vllm:num_requests_waiting_by_reason{{engine="{index}",reason="capacity"}} 1.0\n'
        f'vllm:kv_cache_usage_perc{{engine="{index}"}} {usage_ratio}\n'
        f'vllm:cache_config_info{{engine="{index}",kv_cache_size_tokens="1000"}} 1.0\n'
        for index, usage_ratio in enumerate((0.25, 0.75))
    )
    assert parse_load(metrics_text) == EngineLoad(
        running_requests=4, waiting_requests=2, kv_used_tokens=1000, kv_capacity_tokens=2000
    )


def test_load_is_empty_without_vllm_metrics():
    assert parse_load("up 1\n") == EngineLoad()
