# From the repository's root:  docker build --file docker/Dockerfile --target cpu --tag kgeflow .

FROM python:3.11-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/kgeflow/bin:$PATH
RUN python -m venv /opt/kgeflow
WORKDIR /source
COPY constraints.txt ./
# The index of one of PyTorch's builds: for the CPU, or for another version of CUDA than the default.
ARG TORCH_INDEX
RUN pip install --constraint constraints.txt --no-deps ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch
COPY . .
RUN pip install --constraint constraints.txt ".[postgres,storage]"

FROM python:3.11-slim-bookworm AS runtime
# LightGBM needs OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
# Volumes take their owner from these folders.
RUN useradd --create-home --uid 1000 kgeflow \
    && install --directory --owner kgeflow /var/lib/kgeflow /store /artifacts
ENV PATH=/opt/kgeflow/bin:$PATH \
    KGEFLOW_HOME=/var/lib/kgeflow \
    NUMBA_CACHE_DIR=/var/lib/kgeflow/kernels \
    DO_NOT_TRACK=true \
    MLFLOW_DISABLE_TELEMETRY=true \
    PREFECT_SERVER_ANALYTICS_ENABLED=false
WORKDIR /home/kgeflow
CMD ["kgeflow", "--help"]

FROM runtime AS cuda
# torch brings its own CUDA libraries. Triton compiles its launcher, so it needs gcc.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=build /opt/kgeflow /opt/kgeflow
USER 1000

FROM runtime AS cpu
COPY --from=build /opt/kgeflow /opt/kgeflow
USER 1000
