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

# conda-forge has no nats-server, and Debian stable's is old. This unpacks unstable's, and installs nothing.
if [ -z "${HOTPLUG_TEST_NATS:-}" ] && [ ! -x "$tools/nats/bin/nats-server" ]; then
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
    : "${mirror:?No Debian mirror is set up. Set HOTPLUG_TEST_NATS to the path of a current nats-server}"
    mkdir -p "$tools/nats/bin"
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    chmod 755 "$work" # apt downloads as a user of its own.
    cd "$work"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror unstable main" >sources.list
    mkdir lists cache
    set -- -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache"
    apt-get "$@" update
    apt-get "$@" download nats-server
    dpkg-deb --extract nats-server_*.deb unpacked
    cp unpacked/usr/sbin/nats-server "$tools/nats/bin/"
fi
