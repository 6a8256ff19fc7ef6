# Your own simulator, on top of offbook's image. Copy this file beside your code, and from there:
#   docker build --build-arg BASE=REGISTRY/offbook:cpu -t REGISTRY/my-offbook:1 .
# Then name it in base/run.yaml: env: /opt/simulator/my_env.py:MyEnv
ARG BASE=offbook:cpu
FROM ${BASE}
USER root
# RUN apt-get update && apt-get install -y --no-install-recommends SYSTEM-LIBRARIES && rm -rf /var/lib/apt/lists/*
COPY . /opt/simulator
RUN if [ -f /opt/simulator/requirements.txt ]; then pip install --no-cache-dir -r /opt/simulator/requirements.txt; fi
USER 1000
