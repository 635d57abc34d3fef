# One image for `llamero serve`, for Ray's nodes and for `python -m llamero.cluster`. See docs/cluster.md.
FROM rust:1.94-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
RUN python3 -m venv /opt/maturin && /opt/maturin/bin/pip install 'maturin>=1.9.4,<2'
WORKDIR /source
COPY . .
RUN /opt/maturin/bin/maturin build --release --locked --out /wheels

FROM python:3.12-slim-bookworm
# KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
# The driver comes from the host. NVRTC compiles the CUDA kernels for it.
RUN --mount=from=build,source=/wheels,target=/wheels \
    pip install --no-cache-dir "$(ls /wheels/*.whl)[cluster]" nvidia-cuda-nvrtc-cu12
RUN useradd --create-home --uid 1000 llamero
USER 1000
WORKDIR /home/llamero
# A container's loopback is of no use to anyone outside it.
ENV LLAMA_ARG_HOST=0.0.0.0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 8080
CMD ["llamero", "--help"]
