# Build from the repository's root:
#   docker build -f deploy/Dockerfile -t liftstream:0.1.0 .
#   docker build -f deploy/Dockerfile -t liftstream:0.1.0-cuda --build-arg DEVICE=cuda .
ARG DEVICE=cpu

FROM python:3.11-slim-bookworm AS base

FROM base AS environment
RUN python -m venv /opt/liftstream
ENV PATH=/opt/liftstream/bin:$PATH PIP_NO_CACHE_DIR=1
COPY constraints.txt /source/

# PyTorch's default Linux wheel brings the CUDA libraries; its own index has a far smaller one without them.
FROM environment AS torch-cpu
RUN pip install --constraint /source/constraints.txt --index-url https://download.pytorch.org/whl/cpu torch

FROM environment AS torch-cuda
RUN pip install --constraint /source/constraints.txt torch

FROM torch-${DEVICE} AS build
COPY pyproject.toml README.md LICENSE /source/
COPY connectors /source/connectors
COPY engine /source/engine
RUN pip install --constraint /source/constraints.txt '/source[confluent]'

FROM base
# LightGBM links against OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --home-dir /tmp liftstream
COPY --from=build /opt/liftstream /opt/liftstream
# Numba caches its compiled kernels, and /tmp is the one place that this user may write.
ENV PATH=/opt/liftstream/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba
USER 10001
EXPOSE 9464
ENTRYPOINT ["liftstream"]
CMD ["run", "--config", "/etc/liftstream/liftstream.toml"]
