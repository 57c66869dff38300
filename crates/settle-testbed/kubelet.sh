#!/usr/bin/env bash
# A cluster with one real node (containerd, kubelet, kube-proxy), without Docker or an image registry.
#
#   kubelet.sh check      says why this machine cannot run it, if it cannot
#   kubelet.sh run DIR    runs it until standard input closes, then removes DIR
#   kubelet.sh image DIR NAME PROGRAM    gives its node an image that also holds PROGRAM
#
# Everything lives in private network, mount, PID and cgroup namespaces, so it ends with their first
# process. The host's sysctls are left alone. etcd and the Kubernetes programs must be in PATH.
set -euo pipefail

ADDRESS=10.99.0.1
IMAGE=example.test/tools:1
CONTROLLERS=(cpu cpuacct cpuset memory pids devices freezer blkio)

refuse() { echo "the real-kubelet tier needs $*" >&2; exit 1; }
is_cgroup_v2() { [ -f /sys/fs/cgroup/cgroup.controllers ]; }

check() {
  [ "$(id -u)" = 0 ] || refuse root
  for program in containerd ctr runc iptables conntrack ip nsenter openssl /bin/busybox /usr/lib/cni/bridge; do
    command -v "$program" >/dev/null || refuse "$program, which scripts/test installs"
  done
  unshare --net --mount --pid --cgroup --fork true || refuse "the right to create namespaces"
  if is_cgroup_v2; then
    for controller in cpu memory pids; do
      grep -qw $controller /sys/fs/cgroup/cgroup.subtree_control || refuse "the $controller cgroup controller delegated"
    done
  fi
}

# Prints the cgroup folders that the lab's own go under.
parent_cgroups() {
  if is_cgroup_v2; then echo /sys/fs/cgroup; return; fi
  for controller in "${CONTROLLERS[@]}"; do
    realpath "/sys/fs/cgroup/$controller$(sed -En "s/^[0-9]+:([^:]*,)?$controller(,[^:]*)?://p" /proc/self/cgroup)"
  done | sort -u
  sed -En 's|^[0-9]+:name=systemd:|/sys/fs/cgroup/systemd|p' /proc/self/cgroup | xargs -r realpath
}

run() {
  cd "$1"
  mapfile -t cgroups < <(parent_cgroups | sed "s|\$|/$(basename "$1")|")
  trap 'find "${cgroups[@]}" -depth -type d -exec rmdir {} + || true; rm -rf "$PWD"' EXIT
  write_credentials
  write_image $IMAGE
  write_node_settings
  (
    for cgroup in "${cgroups[@]}"; do
      mkdir "$cgroup"
      for setting in cpuset.cpus cpuset.mems; do
        if ! is_cgroup_v2 && [ -f "$cgroup/$setting" ]; then cat "$cgroup/../$setting" >"$cgroup/$setting"; fi
      done
      echo $BASHPID >"$cgroup/cgroup.procs"
    done
    echo $BASHPID >pid
    exec unshare --net --mount --uts --ipc --pid --cgroup --fork --kill-child --mount-proc bash "$0" inside
  ) || { tail -n 15 ./*.log >&2; exit 1; }
}

write_credentials() {
  local new_certificate=(openssl req -x509 -newkey rsa:2048 -nodes -days 30) token
  "${new_certificate[@]}" -subj /CN=lab-ca -keyout ca.key -out ca.crt
  "${new_certificate[@]}" -subj /CN=api -CA ca.crt -CAkey ca.key -keyout api.key -out api.crt \
    -addext "subjectAltName=IP:$ADDRESS,IP:10.96.0.1" -addext basicConstraints=CA:FALSE
  token=$(openssl rand -hex 16)
  echo "$token,admin,1,system:masters" >tokens.csv
  cat >kubeconfig <<YAML
{apiVersion: v1, kind: Config, current-context: lab, contexts: [{name: lab, context: {cluster: lab, user: lab}}],
 clusters: [{name: lab, cluster: {server: "https://$ADDRESS:6443", certificate-authority-data: $(base64 -w0 ca.crt)}}],
 users: [{name: lab, user: {token: "$token"}}]}
YAML
  sed -i '1i ---' kubeconfig
} 2>credentials.log

# BusyBox and kubectl as the image $1, with the program $2 as its entry point if there is one.
write_image() {
  local config='"Cmd": ["sleep", "999999"]'
  mkdir -p image/root/{bin,lib64,tmp}
  cp /lib64/ld-linux-x86-64.so.2 image/root/lib64/ # kubectl needs a loader, though no library
  cp /bin/busybox "$(command -v kubectl)" image/root/bin/
  /bin/busybox --list | grep -vx busybox | while read -r applet; do ln -s busybox "image/root/bin/$applet"; done
  if [ $# = 2 ]; then
    cp "$2" image/root/bin/
    ldd "$2" | awk '$3 ~ /^\// { print $3 }' | xargs -r cp --parents --dereference -t image/root
    config="\"Entrypoint\": [\"$(basename "$2")\"]"
  fi
  tar -C image/root -cf image/layer.tar .
  cat >image/config.json <<JSON
{"architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/bin"], $config},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum image/layer.tar | cut -d' ' -f1)"]}}
JSON
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" >image/manifest.json
  tar -C image -cf image.tar manifest.json config.json layer.tar
  rm -r image
}

image() {
  cd "$(mktemp -d -p "$1")"
  write_image "$2" "$3"
  nsenter --mount --net --target "$(cat "$1/pid")" ctr -n k8s.io images import "$PWD/image.tar"
  rm image.tar
}

write_node_settings() {
  mkdir cni
  cat >cni/10-lab.conflist <<JSON
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
 "ipam": {"type": "host-local", "subnet": "10.244.0.0/22", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
  cat >containerd.toml <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$IMAGE"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$PWD/cni"
TOML
  cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
oomScoreAdj: 0
maxPods: 250
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
YAML
}

isolate() {
  hostname lab-node
  ip link set lo up
  ip link add eth0 type bridge
  ip address add $ADDRESS/24 dev eth0
  ip link set eth0 up
  ip route add default dev eth0

  mount --make-rshared /
  for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
  if is_cgroup_v2; then
    mount -t tmpfs tmpfs /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    sed 's/[^ ]\+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
  else
    mount -t tmpfs tmpfs /sys/fs/cgroup
    for controller in "${CONTROLLERS[@]}"; do
      mkdir "/sys/fs/cgroup/$controller"
      mount -t cgroup -o "$(grep -w "$controller" /proc/self/cgroup | cut -d: -f2 | grep -w "$controller")" cgroup "/sys/fs/cgroup/$controller"
    done
    # runc puts what it executes in a container into this one as well.
    if grep -q name=systemd /proc/self/cgroup; then
      mkdir /sys/fs/cgroup/systemd
      mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd
    fi
  fi
  # The kubelet sets these. Give it copies.
  for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    [ -f /proc/sys/$setting ] || continue
    cat /proc/sys/$setting >"/run/${setting//\//_}"
    mount --bind "/run/${setting//\//_}" /proc/sys/$setting
  done
}

start() { "$@" >"$1.log" 2>&1 </dev/null & }

await() {
  local give_up=$((SECONDS + 120))
  until "$@" >await.log 2>&1 </dev/null; do
    ((SECONDS < give_up)) || { echo "gave up on: $*" >&2; return 1; }
    sleep 0.2
  done
}

inside() {
  isolate
  export KUBECONFIG=$PWD/kubeconfig
  local controller=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0 --kube-api-qps 200 --kube-api-burst 400)
  start etcd --data-dir /var/lib/etcd
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $ADDRESS \
    --tls-cert-file api.crt --tls-private-key-file api.key --token-auth-file tokens.csv \
    --service-account-key-file api.key --service-account-signing-key-file api.key \
    --service-account-issuer https://kubernetes.default.svc --service-cluster-ip-range 10.96.0.0/16 \
    --authorization-mode RBAC --allow-privileged --kubelet-preferred-address-types InternalIP
  start containerd --config containerd.toml
  await ctr -n k8s.io images import image.tar
  await kubectl get --raw /readyz
  start kube-controller-manager "${controller[@]}" --service-account-private-key-file api.key --root-ca-file ca.crt \
    --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins
  start kube-scheduler "${controller[@]}"
  start kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip $ADDRESS
  await kubectl wait --for=condition=Ready node/lab-node --timeout=1s
  start kube-proxy --kubeconfig kubeconfig --conntrack-max-per-core 0 --oom-score-adj 0
  await kubectl --server https://10.96.0.1 --request-timeout 1s get serviceaccount default
  touch ready
  read -r _ || true
}

case ${1:-} in
  check | run | image | inside) "$@" ;;
  *) sed -n '2,6p' "$0" >&2; exit 2 ;;
esac
