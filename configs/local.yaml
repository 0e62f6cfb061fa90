# The default config of `weighbridge up`: two small chat models and an embedding model, on the CPU.
# The chat models demonstrate the request path. Response quality is poor, especially in Chinese.
http_options:
  host: 127.0.0.1
  port: 8000

controller_options:
  runtime_env:
    env_vars:
      RAY_SERVE_ENABLE_HA_PROXY: "1"
      RAY_SERVE_THROUGHPUT_OPTIMIZED: "1"
      RAY_SERVE_HAPROXY_METRICS_ENABLED: "0"  # replicas' own request metrics use less CPU
      RAY_SERVE_HAPROXY_RETRIES: "100"  # so that a keep-alive connection survives an upgrade
      RAY_SERVE_HAPROXY_OBSERVE_ERROR_LIMIT: "1"  # mark a stopped replica down immediately
      RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH: "134217728"
      RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S: "60"  # the default of 5 s times out on a busy node

applications:
  - name: gateway
    route_prefix: /
    import_path: deployments.graph:gateway
    deployments:
      - name: Router
        user_config:
          # `transformers serve` handles one request at a time, so queue the others at the Router.
          pools:
            - name: small
              max_inflight_tokens: 1
            - name: large
              max_inflight_tokens: 1
            - name: embed
              task: embed
              max_inflight_tokens: 100000
          timeouts:
            queue: 5m
            first_token: 5m

          models:
            chat:
              pools: [small, large]
              max_output_tokens: 512
              reserve_output_tokens: 256
            embed:
              pools: [embed]

          departments:
            local: {}

          # If no app has a key, `weighbridge up` generates keys.
          apps:
            - app: reader
              department: local
              key_sha256: []
              truncate_policy:
                order: [route_to_larger_model, compact_history, paragraph_rank, head_tail, reject]

  - name: small
    route_prefix: null
    import_path: deployments.graph:engine
    args:
      pool: small
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      context_window: 2048
      backend: transformers
      extra_args: [--dtype, float32]

  - name: large
    route_prefix: null
    import_path: deployments.graph:engine
    args:
      pool: large
      model: HuggingFaceTB/SmolLM2-360M-Instruct
      tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct  # shared, so that a prompt is tokenized once
      context_window: 4096
      backend: transformers
      extra_args: [--dtype, float32]

  - name: embed
    route_prefix: null
    import_path: deployments.graph:engine
    args:
      pool: embed
      task: embed
      model: ibm-granite/granite-embedding-97m-multilingual-r2
      context_window: 8192
      backend: sentence-transformers
    deployments:
      # The first request downloads and starts it. It stops after an idle hour.
      - name: Engine
        autoscaling_config:
          min_replicas: 0
          max_replicas: 1
          target_ongoing_requests: 16
          upscale_delay_s: 0
          downscale_to_zero_delay_s: 3600
