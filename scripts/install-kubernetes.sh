#!/usr/bin/env bash
# Installs Kubernetes from conda-forge into the given folder, and a container runtime from Debian,
# for `make test-kubernetes`. Needs root and micromamba.
set -euo pipefail
rig=${1:?usage: install-kubernetes.sh FOLDER}
version=1.34

packages=(busybox-static conntrack containerd containernetworking-plugins iproute2 iptables openssl runc)
if ! dpkg --status "${packages[@]}" > /dev/null 2>&1; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
fi

if [ ! -x "$rig/bin/helm" ]; then
  micromamba create --quiet --yes --prefix "$rig" --channel conda-forge \
    "kubernetes-server=$version" "kubernetes-node=$version" "kubernetes-client=$version" etcd \
    kubernetes-helm=4
fi
