#!/bin/sh
# Installs the programs that tests/cluster needs into .cache/tools, where those tests look first. It needs micromamba.
set -eu
tools=$(cd "$(dirname "$0")/.." && pwd)/.cache/tools

conda_forge() { # FOLDER PACKAGE...
    folder=$tools/$1
    shift
    [ -d "$folder/bin" ] || micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "$@"
}

conda_forge kubernetes kubernetes-server kubernetes-client etcd kustomize docker-compose prometheus
conda_forge valkey valkey-server

# conda-forge has no nats-server, and a distribution's is often old.
if [ -z "${HOTPLUG_TEST_NATS:-}" ] && [ ! -x "$tools/nats/bin/nats-server" ]; then
    conda_forge go go-nocgo
    GOBIN=$tools/nats/bin micromamba run --prefix "$tools/go" go install github.com/nats-io/nats-server/v2@v2.15.1
fi
