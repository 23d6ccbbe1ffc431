# shellcheck shell=bash
# The cluster as plain processes, for Linux without Docker. Needs root and cgroup v1.
#
# All of it runs in network, PID, mount and cgroup namespaces of its own, so no port, route,
# sysctl or mount of the host changes.

NODE_IP=10.88.0.1

write_credentials() {
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=kubernetes -keyout tls.key -out tls.crt \
    -addext "subjectAltName=IP:127.0.0.1,IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc" 2>/dev/null
  openssl genrsa -out sa.key 2048 2>/dev/null
  local token; token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  { kubectl config set-cluster throwaway --server=https://127.0.0.1:6443 --certificate-authority=tls.crt --embed-certs
    kubectl config set-credentials admin --token="$token"
    kubectl config set-context throwaway --cluster=throwaway --user=admin
    kubectl config use-context throwaway; } >/dev/null
}

write_node_config() {
  mkdir -p cni
  cat >cni/10-pods.conflist <<EOT
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.88.0.0/16", "dataDir": "$STATE/ipam",
  "routes": [{"dst": "0.0.0.0/0"}]}}]}
EOT
  cat >containerd.toml <<EOT
version = 2
root = "$STATE/containerd"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:dev"
  restrict_oom_score_adj = true  # without CAP_SYS_RESOURCE a score cannot be lowered
  disable_apparmor = true
  disable_hugetlb_controller = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
    conf_dir = "$STATE/cni"
EOT
  cat >kubelet.yaml <<EOT
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxPods: 250
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: "0%", imagefs.available: "0%"}
resolvConf: ""
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
EOT
  printf 'cluster.local:53 {\n bind %s\n kubernetes cluster.local {\n  kubeconfig %s throwaway\n }\n}\n' $NODE_IP "$KUBECONFIG" >Corefile
}

# busybox_image TAG CMD_JSON: a docker-archive holding Debian's static busybox.
busybox_image() {
  local dir; dir=$(mktemp -d)
  mkdir -p "$dir"/root/{bin,tmp}; chmod 1777 "$dir/root/tmp"; chmod 755 "$dir/root"
  cp "$(command -v busybox)" "$dir/root/bin/"
  for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "$dir/root/bin/$applet"; done
  tar -C "$dir/root" -cf "$dir/layer.tar" .
  printf '{"architecture":"%s","os":"linux","config":{"Env":["PATH=/bin"],"Cmd":%s},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(dpkg --print-architecture)" "$2" "$(sha256sum <"$dir/layer.tar" | cut -d' ' -f1)" >"$dir/config.json"
  printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$1" >"$dir/manifest.json"
  tar -C "$dir" -c manifest.json config.json layer.tar
  rm -r "$dir"
}

# Give the node its own /run, /var/lib/* and cgroup root, and copies of the sysctls kubelet writes.
isolate_node() {
  mount --make-rshared /
  for dir in /run /var/lib/kubelet /var/lib/cni /var/log; do
    mkdir -p "$dir" "private$dir"; mount --bind "private$dir" "$dir"
  done
  mount -t tmpfs tmpfs /run
  mount -t sysfs sysfs /sys; mount -t tmpfs tmpfs /sys/fs/cgroup
  for controller in $CONTROLLERS; do
    mkdir "/sys/fs/cgroup/$controller"
    mount -t cgroup -o "${controller/systemd/none,name=systemd}" cgroup "/sys/fs/cgroup/$controller"
  done
  for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
             kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    [ -f "/proc/sys/$key" ] || continue
    cat "/proc/sys/$key" >"private/${key//\//.}"; mount --bind "private/${key//\//.}" "/proc/sys/$key"
  done
}

CONTROLLERS="cpu cpuacct cpuset memory devices freezer blkio pids systemd"
own_cgroup() { echo "/sys/fs/cgroup/$1$(awk -F: -v c="$1" '$2 == c || $2 == "name=" c {print $3}' /proc/self/cgroup)/k8s-$NAME"; }

# Starts a component, and starts it again whenever it ends, as a kubelet would.
keep() {
  while :; do
    "$@" &>>"$1.log" &
    echo $! >"$1.pid"
    wait $! || sleep 0.5
  done &
}

# PID 1 of the cluster.
init() {
  cd "$STATE"
  ip link set lo up
  # Or each pod's interface gets an address here, and Chromium drops its requests whenever an address comes or goes.
  [ ! -d /proc/sys/net/ipv6 ] || echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
  ip link add cni0 address 02:00:00:00:00:01 type bridge; ip addr add $NODE_IP/16 dev cni0; ip link set cni0 up
  ip route add 10.96.0.0/16 dev cni0
  keep etcd --data-dir etcd --logger zap --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
  keep kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $NODE_IP --secure-port 6443 \
    --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv --authorization-mode RBAC \
    --service-account-key-file sa.key --service-account-signing-key-file sa.key \
    --service-account-issuer https://kubernetes.default.svc --service-cluster-ip-range 10.96.0.0/16 \
    --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --kubelet-preferred-address-types InternalIP
  until kubectl get --raw /readyz &>/dev/null; do sleep 0.2; done
  # Ten times the usual rate, as tests side by side share the garbage collector and the Job controller.
  keep kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --service-account-private-key-file sa.key --root-ca-file tls.crt \
    --kube-api-qps "${THROWAWAY_KCM_QPS:-200}" --kube-api-burst "${THROWAWAY_KCM_BURST:-300}"
  if [ "$1" = node ]; then
    isolate_node
    keep containerd -c containerd.toml
    until ctr version &>/dev/null; do sleep 0.1; done
    busybox_image localhost/pause:dev '["sleep","inf"]' | ctr -n k8s.io images import -
    # The frozen plans in tests/stored name this one.
    busybox_image localhost/busybox:lab '["sh"]' | ctr -n k8s.io images import -
    busybox_image busybox:stable '["sh"]' | ctr -n k8s.io images import -
    keep coredns -conf Corefile
    keep kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
    keep kubelet --kubeconfig kubeconfig --config kubelet.yaml --hostname-override throwaway --node-ip $NODE_IP
    keep kube-proxy --kubeconfig kubeconfig --hostname-override throwaway --cluster-cidr 10.88.0.0/16 --conntrack-max-per-core 0 \
      --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 0
  fi
  while :; do sleep 3600 & wait; done
}

# The pid file can outlive its process, so check that it is still ours.
pid1() {
  local pid
  pid=$(cat "$STATE/pid") && [ "/proc/$pid/cwd" -ef "$STATE" ] && pgrep -P "$pid" -f ' init (node|control-plane)$'
}
inside() { nsenter -t "$(pid1)" -n "$@"; }
running() { pid1 &>/dev/null; }
enter() { exec nsenter -t "$(pid1)" -n "$@"; }
client() { enter "$@"; }
load() { inside -m ctr -n k8s.io images import - <"$1"; }

# The pid files hold the cluster's own numbering, so the signal is sent from within it.
signal() { nsenter -t "$(pid1)" -p sh -c "kill -$1 $(cat "$STATE/$2.pid")"; }

restart() {
  local old; old=$(cat "$STATE/$1.pid")
  signal KILL "$1"
  wait_for grep -vx "$old" "$STATE/$1.pid"
}

up() {
  local self mode=node; self=$(realpath "$0"); [ "${1:-}" != --no-node ] || mode=control-plane
  cd "$STATE"
  write_credentials; write_node_config
  ( if [ $mode = node ]; then
      for controller in $CONTROLLERS; do
        dir=$(own_cgroup "$controller"); mkdir -p "$dir"; echo "$dir" >>cgroups
        [ "$controller" != cpuset ] || for f in cpus mems; do cat "$dir/../cpuset.$f" >"$dir/cpuset.$f"; done
        echo $BASHPID >"$dir/cgroup.procs"
      done
    fi
    echo $BASHPID >pid
    exec setsid unshare --net --mount --cgroup --pid --fork --kill-child --mount-proc bash "$self" init $mode
  ) </dev/null &>init.log &
  sleep 0.5
  wait_for kubectl get serviceaccount default
  [ $mode != node ] || wait_for kubectl wait node/throwaway --for=condition=Ready --timeout=1s
}

down() {
  local pid
  if [ -f "$STATE/pid" ] && pid=$(pid1); then
    kill -KILL "$pid"
    # Its parent is the last to leave the cgroups.
    while [ "/proc/$(cat "$STATE/pid")/cwd" -ef "$STATE" ]; do sleep 0.1; done
    sleep 0.2
  fi
  [ ! -f "$STATE/cgroups" ] || while read -r dir; do find "$dir" -depth -type d -delete || true; done <"$STATE/cgroups"
}
