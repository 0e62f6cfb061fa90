# production.yaml and cluster.yaml as a RayService, for KubeRay 1.6 or later.
# Set the image, fill in each key_sha256, and create the Secret: see docs/deploying.md.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: weighbridge
spec:
  # KubeRay's own upgrades start a second cluster, but a database supports only one Router.
  upgradeStrategy:
    type: None

  serveConfigV2: |
    proxy_location: HeadOnly

    http_options:
      host: 0.0.0.0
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
          RAY_SERVE_HAPROXY_HARD_STOP_AFTER_S: "600"  # by default a reload closes streams after 120 s
          RAY_SERVE_SHUTDOWN_TIER_TIMEOUT_S: "660"  # on shutdown, keep the Router until each Ingress has settled
          RAY_SERVE_USE_PACK_SCHEDULING_STRATEGY: "1"  # bin-pack replicas onto GPUs and nodes

    applications:
      - name: gateway
        route_prefix: /
        import_path: deployments.graph:gateway
        runtime_env:
          env_vars:
            WEIGHBRIDGE_RELEASE: "1"  # change it to restart the gateway on newly installed code
        args:
          database_env: WEIGHBRIDGE_DATABASE_URL
        deployments:
          - name: Ingress
            num_replicas: 2
            ray_actor_options: {num_cpus: 1, resources: {head_node: 0.001}}
          - name: Estimator
            autoscaling_config: {min_replicas: 1, max_replicas: 3, target_ongoing_requests: 2}
            ray_actor_options: {num_cpus: 1, resources: {cpu_node: 0.001}}
          - name: Truncation
            autoscaling_config: {min_replicas: 1, max_replicas: 6, target_ongoing_requests: 2}
            ray_actor_options: {num_cpus: 1, resources: {cpu_node: 0.001}}
          - name: Console
            ray_actor_options: {num_cpus: 1, resources: {cpu_node: 0.001}}
          - name: Router
            ray_actor_options: {num_cpus: 1, resources: {head_node: 0.001}}
            user_config:
              admin_key_sha256: []
              metrics_key_sha256: []

              rerankers: [reranker]  # app owners may choose it in the console

              pools:
                - name: chat-32k
                - name: chat-128k

              models:
                chat:
                  pools: [chat-32k, chat-128k]

              departments:
                support:
                  monthly_tokens: 500000000
                research:
                  monthly_tokens: 2000000000

              apps:
                - app: helpdesk  # no policy: may be routed to a larger pool, never shrunk
                  department: support
                  key_sha256: []

                - app: research-annual-report
                  department: research
                  key_sha256: []
                  priority: 1  # scheduled after helpdesk in an engine's queue
                  context_budget:
                    single_request_max_tokens: 96000
                    window: 1h
                    window_total_tokens: 4000000
                  truncate_policy:
                    order: [route_to_larger_model, summarize_first, paragraph_rank, reject]
                    summarize_first:
                      summary_model: summarizer
                      chunk_tokens: 8000
                      parallel: 6
                      target_ratio: 0.18
                    paragraph_rank:
                      # reranker: reranker  # scales it up from zero; measure the gain on your documents
                      keep_ratio: 0.55
                      always_keep: ["^第[一二三四五六七八九十]+节", "重大风险", "关联交易"]

      # Both pools use one model, so responses do not depend on the pool and a prompt is tokenized
      # once. Native context window: 262,144 tokens. Weights: 29 GiB. KV cache: 96 KiB per token.
      # An L40S gives vLLM 40 GiB, of which about 2 GiB is working memory.
      - name: chat-32k
        route_prefix: null
        import_path: deployments.graph:engine
        args:
          pool: chat-32k
          model: Qwen/Qwen3-30B-A3B-Instruct-2507-FP8
          context_window: 32768  # 9 GiB of KV cache is about 95,000 tokens
          backend: vllm
          extra_args: [--enable-auto-tool-choice, --tool-call-parser, hermes, --scheduling-policy, priority]
        deployments:
          - name: Engine
            autoscaling_config: {min_replicas: 1, max_replicas: 4, target_ongoing_requests: 16}
            # These replace the builder's options entirely, so they must repeat num_gpus.
            ray_actor_options:
              num_cpus: 4
              num_gpus: 1
              resources: {engine_node: 0.001}

      - name: chat-128k
        route_prefix: null
        import_path: deployments.graph:engine
        args:
          pool: chat-128k
          model: Qwen/Qwen3-30B-A3B-Instruct-2507-FP8
          context_window: 131072
          backend: vllm
          tensor_parallel_size: 2  # one GPU cannot fit a full context window; two fit about 500,000 tokens
          extra_args: [--enable-auto-tool-choice, --tool-call-parser, hermes, --scheduling-policy, priority]
        deployments:
          - name: Engine
            autoscaling_config: {min_replicas: 1, max_replicas: 2, target_ongoing_requests: 6}
            ray_actor_options:
              num_cpus: 8
              num_gpus: 2
              resources: {engine_node: 0.001}

      # A replica caps its memory at 90% of its GPU fraction.
      - name: summarizer
        route_prefix: null
        import_path: deployments.graph:summarizer
        args:
          model: Qwen/Qwen3-4B-Instruct-2507  # weights use 7.5 of 28 GiB; KV cache is about 130,000 tokens
          context_window: 16384
          backend: vllm
          extra_args: [--scheduling-policy, priority]
        deployments:
          - name: Summarizer
            autoscaling_config: {min_replicas: 1, max_replicas: 2, target_ongoing_requests: 12}
            ray_actor_options:
              num_cpus: 3
              num_gpus: 0.7
              resources: {shared_node: 0.001}

      - name: reranker
        route_prefix: null
        import_path: deployments.graph:reranker
        args:
          model: BAAI/bge-reranker-v2-m3  # weights use 1.1 of 6 GiB
        deployments:
          - name: Reranker
            autoscaling_config: {min_replicas: 0, max_replicas: 2, target_ongoing_requests: 2}
            ray_actor_options:
              num_cpus: 1
              num_gpus: 0.15
              resources: {shared_node: 0.001}

  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions:
      mode: token  # KubeRay generates the token, and stores it in its own Secret
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 600

    headGroupSpec:
      resources: {CPU: "32", GPU: "0", head_node: "1", cpu_node: "1"}
      template:
        metadata:
          labels: {app.kubernetes.io/instance: weighbridge}
        spec:
          containers:
            - name: ray
              image: weighbridge:0.1.0
              env:
                - name: WEIGHBRIDGE_DATABASE_URL
                  valueFrom: {secretKeyRef: {name: weighbridge, key: WEIGHBRIDGE_DATABASE_URL}}
                - name: HF_TOKEN
                  valueFrom: {secretKeyRef: {name: weighbridge, key: HF_TOKEN, optional: true}}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: 24, memory: 48Gi}
                limits: {memory: 48Gi}

    # Workers run no proxy, so KubeRay shows them as not ready, and routes clients only to the head.
    workerGroupSpecs:
      - groupName: engines
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        resources: {CPU: "48", GPU: "4", engine_node: "1"}
        template:
          metadata:
            labels: {app.kubernetes.io/instance: weighbridge}
          spec:
            nodeSelector: {node.kubernetes.io/instance-type: g6e.12xlarge}
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: ray
                image: weighbridge:0.1.0
                env:
                  - name: HF_TOKEN
                    valueFrom: {secretKeyRef: {name: weighbridge, key: HF_TOKEN, optional: true}}
                resources:
                  requests: {cpu: 36, memory: 320Gi}
                  limits: {memory: 320Gi, nvidia.com/gpu: 4}

      - groupName: shared
        replicas: 0
        minReplicas: 0
        maxReplicas: 3
        resources: {CPU: "8", GPU: "1", shared_node: "1"}
        template:
          metadata:
            labels: {app.kubernetes.io/instance: weighbridge}
          spec:
            nodeSelector: {node.kubernetes.io/instance-type: g6e.2xlarge}
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: ray
                image: weighbridge:0.1.0
                env:
                  - name: HF_TOKEN
                    valueFrom: {secretKeyRef: {name: weighbridge, key: HF_TOKEN, optional: true}}
                resources:
                  requests: {cpu: 6, memory: 48Gi}
                  limits: {memory: 48Gi, nvidia.com/gpu: 1}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: weighbridge
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/instance: weighbridge}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/instance: weighbridge}
    # The operator deploys through the dashboard, and health-checks the proxy.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}, {port: 8000}]
    # Clients, from any namespace.
    - from:
        - namespaceSelector: {}
      ports: [{port: 8000}]
