# One image for the driver, the Dask scheduler and workers, and Prefect's server.
# In the checkout: docker build -f deploy/Dockerfile -t saliency-flows .
# For GPU workers, add: --build-arg GPU=1
FROM python:3.12-slim

RUN --mount=target=/checkout pip install --no-cache-dir "/checkout[dashboard,heic]"
# The two builds of ONNX Runtime overwrite each other, so one must go first.
ARG GPU=
RUN if [ -n "$GPU" ]; then pip uninstall -y onnxruntime \
    && pip install --no-cache-dir onnx "onnxruntime-gpu[cuda,cudnn]"; fi
COPY deploy/dask.yaml /etc/dask/
COPY deploy/make-tls.sh /usr/local/bin/

RUN useradd --create-home --uid 1000 saliency && install -d -o saliency /tls /state
USER 1000
WORKDIR /home/saliency
ENV DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    NUMBA_CACHE_DIR=/tmp/numba
CMD ["saliency", "--help"]
