# From the root of the repository: docker build -f deploy/Dockerfile -t IMAGE .

ARG BASE=python:3.11-slim
# The same Python at the same path as in BASE, with its headers and a C compiler.
ARG BUILDER=python:3.11

FROM ${BUILDER} AS build
# For a mirror, or a folder of wheels.
ARG PIP_INDEX_URL
ARG PIP_NO_INDEX
ARG PIP_FIND_LINKS
# Plugins for buckets, such as "s3fs gcsfs".
ARG PLUGINS
RUN python3 -m venv /opt/ringleader
COPY . /source
RUN /opt/ringleader/bin/pip install --no-cache-dir '/source[kubernetes,storage]' ${PLUGINS}

FROM ${BASE}
COPY --from=build /opt/ringleader /opt/ringleader
COPY examples /opt/ringleader/examples
ENV PATH=/opt/ringleader/bin:$PATH PYTHONUNBUFFERED=1
# pip carries on if the native core does not compile. Importing as root also saves the standard
# library's bytecode, which a pod with a read-only root would compile at every start.
RUN python -c 'import kubernetes, ringleader.cli, ringleader.collective.engine._native'
WORKDIR /opt/ringleader
# A number, since kubelet cannot tell from a name that it is not root.
USER 65532:65532
ENTRYPOINT ["ringleader"]
CMD ["worker"]
