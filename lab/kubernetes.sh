# shellcheck shell=bash
# The part `kubernetes` of scripts/setup: helm, kubectl, an API server and actionlint, in target/lab/kubernetes/bin.

part_kubernetes() {
  part_netns
  require unshare
  step kubernetes lab/kubernetes.sh install_kubernetes
}

# Debian has no API server. Without micromamba, the programs on the PATH will do.
install_kubernetes() {
  local program path
  if has micromamba; then
    # shellcheck disable=SC2154 # lab/paths.sh sets it.
    micromamba create --quiet --yes --no-rc --root-prefix "$cache/mamba" --prefix "$1/conda" --override-channels \
      --channel conda-forge kubernetes-server=1.34.3 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 etcd=3.4.16 \
      actionlint=1.7.12 || fail "micromamba could not install the Kubernetes programs from conda-forge"
  fi
  mkdir "$1/bin"
  for program in helm kubectl kube-apiserver etcd actionlint; do
    path=$(PATH=$1/conda/bin:$PATH command -v "$program") ||
      fail "$program is missing. Install micromamba, which then gets it from conda-forge; or put helm 4, etcd," \
        "actionlint, and kubectl and kube-apiserver 1.34 on the PATH"
    ln -s "$path" "$1/bin/$program"
  done
}
