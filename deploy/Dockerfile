# Build from the repository's root: docker build -f deploy/Dockerfile .
FROM python:3.12-slim

# torch compiles the trainer's layers at run time.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends g++ \
 && rm -rf /var/lib/apt/lists/*

# PyPI's torch has CUDA. With no GPU, https://download.pytorch.org/whl/cpu saves gigabytes.
ARG TORCH_INDEX=
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
RUN pip install "torch==2.13.0" ${TORCH_INDEX:+--index-url "$TORCH_INDEX"}
RUN --mount=type=bind,target=/source pip install /source

# New volumes take their owner from these folders.
RUN useradd --create-home --uid 10001 tracewheel \
 && install -d -o tracewheel /data /data/adapters /models
USER tracewheel
ENV TRACEWHEEL_HOME=/data HF_HOME=/models
EXPOSE 8000
ENTRYPOINT ["tracewheel"]
CMD ["web", "--host", "0.0.0.0"]
