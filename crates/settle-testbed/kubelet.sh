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
# shellcheck source=crates/settle-testbed/namespaces.sh
. "$(dirname "$0")/namespaces.sh"

check() { check_for tar; }

run() {
  cd "$1"
  trap clean_up EXIT
  write_credentials
  write_image $IMAGE
  write_node_settings
  (
    enter_cgroups "$(basename "$1")"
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
  mkdir -p image/root/bin
  cp "$(command -v kubectl)" image/root/bin/
  if [ $# = 2 ]; then
    cp "$2" image/root/bin/
    ldd "$2" | awk '$3 ~ /^\// { print $3 }' | xargs -r cp --parents --dereference -t image/root
    config="\"Entrypoint\": [\"$(basename "$2")\"]"
  fi
  pack_image image.tar "$config" "$1"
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
  containerd_settings "$PWD/cni" >containerd.toml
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
  isolate_mounts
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
