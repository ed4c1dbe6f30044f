# hone @VERSION@ as a server. It needs no build context.
#
#   docker build -t hone --target cpu - < Dockerfile
#   docker build -t hone --target cuda - < Dockerfile

# The base images' package versions move with their updates.
# hadolint global ignore=DL3008

FROM debian:12-slim AS download
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
ARG RELEASE=@RELEASE@
RUN curl -fsSLo /install.sh "$RELEASE/install.sh" \
    && echo "@SCRIPT_SHA256@  /install.sh" > /checksum && sha256sum --check /checksum \
    && sh /install.sh --from "$RELEASE" --prefix /opt/hone

FROM debian:12-slim AS cpu
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --home-dir /data hone && install -d -m 700 -o hone -g hone /data
COPY --from=download /opt/hone/bin/hone /usr/local/bin/hone
USER 1000
ENV HONE_HOME=/data
VOLUME /data
EXPOSE 10100
ENTRYPOINT ["hone"]
# On this address, hone does not start without HONE_API_KEY.
CMD ["serve", "--host", "0.0.0.0"]

# Of the CUDA toolkit hone needs only NVRTC. NVIDIA's own image would also refuse older drivers.
FROM nvidia/cuda:12.9.1-base-ubuntu24.04 AS nvrtc
RUN apt-get update && apt-get install -y --no-install-recommends cuda-nvrtc-12-9 \
    && rm -rf /var/lib/apt/lists/* \
    && mkdir /opt/nvrtc && cp -a /usr/local/cuda/targets/*/lib/libnvrtc.so.* \
    /usr/local/cuda/targets/*/lib/libnvrtc-builtins.so.* /opt/nvrtc

FROM cpu AS cuda
COPY --from=nvrtc /opt/nvrtc /opt/nvrtc
ENV HONE_NVRTC=/opt/nvrtc NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

# The last stage is the default. Without BuildKit, only `--target cpu` skips the stages for CUDA.
FROM cpu
