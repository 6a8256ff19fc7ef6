# From the repository's root:  docker build -f k8s/Dockerfile -t REGISTRY/offbook:cpu .
# For a GPU:                   add --build-arg TORCH_INDEX= , which takes PyPI's CUDA build
FROM python:3.14-slim
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG EXTRAS=
# KubeRay's probes use wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
COPY . /opt/offbook
RUN sh /opt/offbook/k8s/install.sh
# With that file, Ray does not ask cloud metadata addresses what it runs on.
RUN useradd --create-home --uid 1000 offbook && echo '{}' > /home/offbook/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/offbook
# Where GKE mounts the GPU's driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# Ray posts a report even when its statistics are off, so that goes to loopback.
# A job that is stopped gets 25 seconds, and not Ray's 3, to write its checkpoint.
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ RAY_JOB_STOP_WAIT_TIME_S=25
