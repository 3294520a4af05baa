# One image for every service and for the `hotplug` command.
ARG PYTHON=3.11

FROM python:${PYTHON}-slim AS build
ARG EXTRAS=documents,mcp,postgres
WORKDIR /src
COPY . .
RUN python -m venv /opt/hotplug \
    && /opt/hotplug/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]" \
    && cp constraints.txt /opt/hotplug/

FROM python:${PYTHON}-slim
COPY --from=build /opt/hotplug /opt/hotplug
# An image that adds a tool's dependencies then cannot move Hotplug's own.
ENV PATH=/opt/hotplug/bin:$PATH PIP_CONSTRAINT=/opt/hotplug/constraints.txt PYTHONUNBUFFERED=1 HOME=/tmp
# A new volume that is mounted here takes this owner. Name it in HOTPLUG_CACHE_DIR, and the root can be read-only.
RUN install -d -o 10001 -g 10001 /var/cache/hotplug
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["hotplug"]
CMD ["--help"]
