# From the repository's root:
#   docker build -f cluster/deploy/Dockerfile -t footfall .                                              for GPUs
#   docker build -f cluster/deploy/Dockerfile -t footfall --build-arg FBGEMM=./packaging/fbgemm-cpu .    for CPUs
FROM python:3.14-slim-bookworm

# Java is for Spark, wget for KubeRay's probes, and rsync and ssh for Ray's cluster launcher.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray

WORKDIR /opt/footfall
COPY . .
ARG FBGEMM=fbgemm-gpu==1.9.0
# The launcher needs boto3, unpinned so that pip selects a version compatible with s3fs.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir torch==2.14.1 "$FBGEMM" boto3 .

ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
USER 1000
WORKDIR /home/ray
