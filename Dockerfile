# One image for every node: docker build -t weighbridge:0.1.0 .
# The devel image, since vLLM compiles kernels at start-up. The CUDA version matches the pinned torch.
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04

# KubeRay's probes run wget. HAProxy comes with ray[serve].
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/uv \
    && /opt/uv/bin/pip install --no-cache-dir uv
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH:/opt/uv/bin UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1

# Ubuntu's Python is too old. uv's has the headers that vLLM compiles against.
ENV UV_PYTHON_INSTALL_DIR=/opt/python
RUN uv python install --no-bin --compile-bytecode 3.14 \
    && uv venv --managed-python --python 3.14 /opt/venv

# Install dependencies first, so that a code change rebuilds only a small layer.
WORKDIR /src
COPY pyproject.toml constraints-vllm.txt ./
RUN uv pip install --constraint constraints-vllm.txt --requirement pyproject.toml --extra vllm
COPY . .
RUN uv pip install --no-deps .

USER 1000
ENV HOME=/home/ubuntu RAY_USAGE_STATS_ENABLED=0
WORKDIR /home/ubuntu
EXPOSE 8000
# KubeRay supplies its own command.
ENTRYPOINT []
CMD ["weighbridge", "--help"]
