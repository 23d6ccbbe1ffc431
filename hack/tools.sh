#!/usr/bin/env bash
# Installs the programs that are missing: tools.sh [cluster] [lint] [unit] [test] [browser] [bench] [argocd] [agent]
# Those from conda-forge go to $THROWAWAY_TOOLS. Only a cluster without Docker needs Debian's packages, and so root.
. "$(dirname "$0")/env.sh"

# conda_forge FOLDER "PROGRAM..." PACKAGE...
conda_forge() {
  local bin=$1/bin programs=$2 prefix=$1/envs/${2%% *} program missing=''
  shift 2
  for program in $programs; do [ -x "$bin/$program" ] || missing=1; done
  [ -n "$missing" ] || return 0
  say "Installing $* from conda-forge"
  rm -rf "$prefix"
  if quietly command -v micromamba; then
    micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >/dev/null
  else
    "$ROOT/.venv/bin/python" "$ROOT/hack/conda_forge.py" "$prefix" "$@"
  fi
  mkdir -p "$bin"
  for program in $programs; do
    [ -x "$prefix/bin/$program" ] || die "There is no $program in: $*"
    ln -sf "$prefix/bin/$program" "$bin/"
  done
}

apt_get() {
  DEBIAN_FRONTEND=noninteractive apt-get -y -qq -o DPkg::Lock::Timeout=300 -o APT::Sandbox::User=root "$@" >/dev/null
}

apt_update() {
  [ -n "${UPDATED:-}" ] || apt-get update -qq || echo "apt-get update failed in part; going on" >&2
  UPDATED=1
}

debian() {
  local package missing=''
  for package; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
  done
  [ -n "$missing" ] || return 0
  [ "$(id -u)" = 0 ] && quietly command -v apt-get || die "This needs root on Debian or Ubuntu: apt-get install$missing"
  say "Installing$missing with apt-get"
  apt_update
  # shellcheck disable=SC2086
  apt_get install --no-install-recommends $missing
}

# unpacked PROGRAM PACKAGE: for what conda-forge lacks. Unpacking Debian's package needs no root, and starts no server.
unpacked() {
  ! quietly env "$1" --version || return 0
  quietly command -v apt-get || die "The tests need $1 on PATH: brew install $2"
  say "Taking $1 from Debian's package"
  [ "$(id -u)" != 0 ] || apt_update
  local package=$1 folder
  quietly apt-cache show "$1" || package=$2
  folder=$(mktemp -d)
  (cd "$folder" && apt_get download "$package" && dpkg-deb -x ./*.deb .)
  install -D "$folder"/usr/*bin/"$1" "$TOOLS/bin/$1"
  rm -r "$folder"
}

clients() {
  conda_forge "$VERSIONED" "kubectl helm kustomize" "kubernetes-client=$KUBERNETES" kubernetes-helm=4 kustomize
}

unit() {
  clients
  unpacked promtool prometheus
  unpacked nats-server nats-server
  conda_forge "$TOOLS" "zsh fish" zsh fish
  postgresql
}

# It does not run as root, and another user cannot reach root's tools, so root takes Debian's.
postgresql() {
  ! quietly ls /usr/lib/postgresql/*/bin/initdb || return 0
  if [ "$(id -u)" = 0 ]; then
    debian postgresql
  else
    conda_forge "$TOOLS" "postgres initdb psql pg_dump pg_isready" postgresql
  fi
}

# npm_file PACKAGE FILE TO: one file of a program's own package.
npm_file() {
  [ ! -f "$3" ] || return 0
  quietly command -v npm || conda_forge "$TOOLS" "npm node" nodejs
  say "Taking ${3##*/} from $1"
  local folder
  folder=$(mktemp -d)
  (cd "$folder" && npm pack --silent "$1" >/dev/null && tar -xzf ./*.tgz)
  mkdir -p "${3%/*}"
  mv "$folder/package/$2" "$3"
  rm -r "$folder"
}

# The pages' tests take Chromium from PATH, and axe-core from its makers' package.
browser() {
  quietly command -v chromium || debian chromium-headless-shell fonts-dejavu-core
  npm_file axe-core@4.11 axe.min.js "$TOOLS/share/axe.min.js"
}

# The MCP SDK has a Python of its own, so that it cannot move the operator's packages. The model is 725 MB.
agent() {
  local uv=$ROOT/.venv/bin/uv home=$TOOLS/envs/agent
  conda_forge "$TOOLS" llama-server 'llama.cpp=*=cpu*'
  [ ! -f "$home/model.gguf" ] || return 0
  say "Installing the MCP SDK, and a small model"
  "$uv" venv --quiet --clear --python "$ROOT/.venv/bin/python" "$home"
  "$uv" pip install --quiet --python "$home/bin/python" 'mcp~=2.4.1' 'gguf~=0.19.0' huggingface-hub ml-dtypes safetensors
  nice "$home/bin/python" "$ROOT/hack/interop/small_model.py" "$home/model.gguf"
}

for group; do
  case $group in
    cluster)
      DRIVER=$(driver)
      clients
      if [ "$DRIVER" = kind ]; then
        conda_forge "$TOOLS" kind kubernetes-kind=0.31
      else
        conda_forge "$VERSIONED" "kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy etcd coredns" \
          "kubernetes-server=$KUBERNETES" "kubernetes-node=$KUBERNETES" etcd coredns
        debian containerd runc containernetworking-plugins busybox-static iptables iproute2 procps openssl \
          buildah mmdebstrap debian-archive-keyring
      fi ;;
    lint) clients; conda_forge "$TOOLS" "actionlint shellcheck" actionlint shellcheck ;;
    unit) unit ;;
    test)
      DRIVER=$(driver)
      unit
      conda_forge "$TOOLS" "gitea vault" gitea=1.25 vault=2
      browser
      # With no registry, example_image.py takes an example's database from this machine.
      [ "$DRIVER" = kind ] || quietly ls /usr/lib/postgresql/*/bin/initdb || debian postgresql ;;
    browser) browser ;;
    bench)
      conda_forge "$TOOLS" temporal temporalio-cli
      npm_file "@restatedev/restate-server-linux-$(uname -m | sed 's/x86_64/x64/; s/aarch64/arm64/')@1.8" \
        bin/restate-server "$TOOLS/bin/restate-server" ;;
    argocd) conda_forge "$TOOLS" "argocd redis-server" argocd-cli=3.4 redis-server ;;
    agent) agent ;;
    *) die "no such group of tools: $group" ;;
  esac
done
