# A cluster on AWS for configs/production.yaml. Run `ray up cluster.yaml` from this directory,
# after the steps in docs/deploying.md.
cluster_name: weighbridge
max_workers: 7
idle_timeout_minutes: 10
auth_mode: token  # `ray up` creates ~/.ray/auth_token if missing, and copies it to every node

provider:
  type: aws
  region: us-west-2
  # A stopped node would keep its disk, with the secrets and old code on it.
  cache_stopped_nodes: false
  security_group:
    GroupName: weighbridge
    # Ray adds two rules of its own: all traffic between nodes, and SSH from anywhere.
    IpPermissions:
      - IpProtocol: tcp
        FromPort: 8000
        ToPort: 8000
        IpRanges: [{CidrIp: 10.0.0.0/8}, {CidrIp: 172.16.0.0/12}, {CidrIp: 192.168.0.0/16}]

auth:
  ssh_user: ubuntu

# The resources that end in _node are labels: a replica requests 0.001 of one to select its node type.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 32, GPU: 0, head_node: 1, cpu_node: 1}
    node_config:
      InstanceType: c7i.8xlarge
      # Ray's own default is Ubuntu 18.04, too old for vLLM and torch.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, Throughput: 500, Encrypted: true}

  # Both pools at max_replicas use 8 GPUs. The rest is surge capacity for rolling updates.
  engines:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 48, GPU: 4, engine_node: 1}
    node_config:
      InstanceType: g6e.12xlarge  # four L40S of 48 GB
      ImageId: *image
      BlockDeviceMappings: *disk

  # One node fits a Summarizer and two Rerankers. The third node is surge capacity.
  shared:
    min_workers: 0
    max_workers: 3
    resources: {CPU: 8, GPU: 1, shared_node: 1}
    node_config:
      InstanceType: g6e.2xlarge  # one L40S
      ImageId: *image
      BlockDeviceMappings: *disk

# Listed individually, since Ray reads every file under a mounted directory, even ignored ones.
file_mounts:
  ~/weighbridge/serve_app: serve_app
  ~/weighbridge/deployments: deployments
  ~/weighbridge/configs/local.yaml: configs/local.yaml
  ~/weighbridge/pyproject.toml: pyproject.toml
  ~/weighbridge/constraints-vllm.txt: constraints-vllm.txt
  ~/weighbridge/README.md: README.md
  # WEIGHBRIDGE_DATABASE_URL and HF_TOKEN. The copies keep the file's mode.
  ~/.config/weighbridge/secrets.env: ~/.config/weighbridge/secrets.env
rsync_exclude: ["**/__pycache__"]

# HAProxy comes with ray[serve]. Ubuntu's Python is too old, and uv's has the headers that vLLM
# compiles against.
setup_commands:
  - sudo apt-get -qq update; sudo apt-get -qq -o DPkg::Lock::Timeout=600 install python3-venv
  - test -x ~/uv/bin/uv || (python3 -m venv ~/uv && ~/uv/bin/pip install --quiet uv)
  - test -d ~/venv || ~/uv/bin/uv venv --managed-python --python 3.14 ~/venv
  - grep -q venv/bin/activate ~/.bashrc || echo '. ~/venv/bin/activate' >> ~/.bashrc
head_setup_commands:
  - cd ~/weighbridge && ~/uv/bin/uv pip install --compile-bytecode -c constraints-vllm.txt --reinstall-package weighbridge . boto3
worker_setup_commands:
  - cd ~/weighbridge && ~/uv/bin/uv pip install --compile-bytecode -c constraints-vllm.txt --reinstall-package weighbridge '.[vllm]'

# Replicas inherit the secrets from Ray's own environment.
head_start_ray_commands:
  - ray stop
  - >-
    set -a && . ~/.config/weighbridge/secrets.env && ulimit -n 65536 &&
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    set -a && . ~/.config/weighbridge/secrets.env && unset WEIGHBRIDGE_DATABASE_URL &&
    ulimit -n 65536 && ray start --address=$RAY_HEAD_IP:6379
