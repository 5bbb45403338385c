# From the repository's root:
#   docker build -f docker/Dockerfile -t retinode .
#   docker build -f docker/Dockerfile -t retinode:cuda --build-arg DEVICE=cuda .
# PyTorch's CUDA build brings its own libraries, so both images have the same base.
FROM python:3.11-slim-bookworm AS build
ARG DEVICE=cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python -m venv /opt/retinode
RUN case "$DEVICE" in \
      cpu) /opt/retinode/bin/pip install --index-url https://download.pytorch.org/whl/cpu torch torchvision ;; \
      cuda) /opt/retinode/bin/pip install torch torchvision ;; \
      *) echo "DEVICE must be cpu or cuda" >&2; exit 1 ;; \
    esac
COPY . /source
RUN /opt/retinode/bin/pip install /source

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --create-home retinode && install -d -o retinode -g retinode -m 700 /data
COPY --from=build /opt/retinode /opt/retinode
ENV PATH=/opt/retinode/bin:$PATH RETINODE_DATA_DIR=/data RETINODE_WEB__HOST=0.0.0.0
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8080 11112
HEALTHCHECK --interval=30s --timeout=10s --start-period=120s \
  CMD ["python", "-c", "import http.client, sys; web = http.client.HTTPConnection('127.0.0.1', 8080); web.request('GET', '/readyz'); sys.exit(web.getresponse().status != 200)"]
ENTRYPOINT ["retinode"]
CMD ["serve"]
