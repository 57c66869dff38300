#!/usr/bin/env bash
# Hosts with a real sshd, on a network of their own. Each can run containerd, kubeadm and the kubelet.
#
#   hosts.sh check                     says why this machine cannot run them, if it cannot
#   hosts.sh run DIR COUNT [FOLDER...] runs h1 and up until standard input closes, then removes DIR
#
# Each FOLDER of programs appears as /opt/k8s/{etcd,server-V,node-V}. DIR/ssh_config reaches the hosts
# as root, and as `admin`, who may sudo. They have no systemd and cannot boot, so `systemctl` and `reboot` are
# stand-ins. Everything lives in private namespaces, and ends with their first process.
set -euo pipefail
# shellcheck source=crates/settle-testbed/namespaces.sh
. "$(dirname "$0")/namespaces.sh"

NETWORK=10.98.0

check() { check_for /usr/sbin/sshd ssh ssh-keygen sudo; }

run() {
  cd "$1"
  shift
  trap clean_up EXIT
  ssh-keygen -q -t ed25519 -N '' -f key
  for number in $(seq "$1"); do
    ssh-keygen -q -t ed25519 -N '' -f "h$number.key"
    echo "$NETWORK.1$number $(cat "h$number.key.pub")" >>known_hosts
    printf 'Host h%s\n  HostName %s\n' "$number" "$NETWORK.1$number" >>ssh_config
  done
  printf 'Host *\n  User root\n  IdentityFile %s\n  UserKnownHostsFile %s\n  KexAlgorithms curve25519-sha256\n' "$PWD/key" "$PWD/known_hosts" >>ssh_config
  for folder in "${@:2}"; do write_images "$folder"; done
  (
    echo $BASHPID >pid
    exec unshare --net --mount --pid --fork --kill-child --mount-proc bash "$0" network "$@"
  ) || { tail -n 15 ./*.log >&2; exit 1; }
}

label_of() { basename "$1" | sed -E 's/^kubernetes-//; s/-[0-9a-f]+$//; s/^etcd.*/etcd/'; }

# Every container sees /opt/k8s, so an image needs only links into it.
write_images() {
  local label names=()
  label=$(label_of "$1")
  [[ $label != node-* ]] || return 0
  mkdir -p image/root/bin
  if [ "$label" = etcd ]; then
    # kubeadm passes flags that this etcd is too old for.
    # shellcheck disable=SC2016
    printf '%s\n' '#!/bin/sh' 'for flag; do shift; case $flag in --experimental-* | --feature-gates=* | --watch-*) ;; *) set -- "$@" "$flag" ;; esac; done' \
      'exec /opt/k8s/etcd/etcd "$@"' >image/root/bin/etcd
    chmod +x image/root/bin/etcd
    names=(example.test/etcd:3.4.16 example.test/tools:1 example.test/pause:3.10 example.test/pause:3.10.1)
  else
    for program in kube-apiserver kube-controller-manager kube-scheduler; do
      ln -s "/opt/k8s/$label/$program" image/root/bin/
      names+=("example.test/$program:v${label#server-}")
    done
  fi
  pack_image "$label.image" '"Cmd": ["sleep", "999999"]' "${names[@]}"
}

network() {
  ip link set lo up
  ip link add switch type bridge
  ip address add $NETWORK.1/24 dev switch
  ip link set switch up
  for number in $(seq "$1"); do
    ip link add "to-h$number" type veth peer name "h$number"
    ip link set "to-h$number" master switch up
    (
      enter_cgroups "$(basename "$PWD")-h$number"
      exec unshare --net --mount --uts --ipc --pid --cgroup --fork --kill-child --mount-proc bash "$0" host "$number" "${@:2}"
    ) </dev/null >"h$number.log" 2>&1 &
    until [ "$(readlink /proc/$!/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.02; done
    ip link set "h$number" netns $!
  done
  for number in $(seq "$1"); do
    until ssh -F ssh_config "h$number" true </dev/null 2>>ssh.log; do ((SECONDS < 100)); sleep 0.1; done
  done
  touch ready
  read -r _ || true
}

host() {
  local name=h$1
  until ip link show "$name" >/dev/null 2>&1; do sleep 0.02; done
  hostname "$name"
  ip link set lo up
  ip address add "$NETWORK.1$1/24" dev "$name"
  ip link set "$name" up
  ip route add default via $NETWORK.1
  isolate_mounts
  for folder in etc usr opt; do
    mkdir -p /run/overlay/$folder/{upper,work}
    mount -t overlay overlay -o lowerdir=/$folder,upperdir=/run/overlay/$folder/upper,workdir=/run/overlay/$folder/work /$folder
  done
  mkdir -p /opt/k8s /opt/images
  for folder in "${@:2}"; do
    mkdir "/opt/k8s/$(label_of "$folder")"
    mount --bind "$folder" "/opt/k8s/$(label_of "$folder")"
  done
  find . -maxdepth 1 -name '*.image' -exec cp {} /opt/images/ \;
  write_identity "$1"
  write_services
  /usr/sbin/sshd -D -e -f /etc/ssh/lab_config &
  supervise_kubelet
}

write_identity() {
  rm -f /etc/machine-id /etc/hosts /etc/resolv.conf
  openssl rand -hex 16 >/etc/machine-id
  printf '127.0.0.1 localhost\n%s h%s\n' "$NETWORK.1$1" "$1" >/etc/hosts
  echo 'nameserver 127.0.0.1' >/etc/resolv.conf
  cat /proc/sys/kernel/random/uuid >/run/boot_id
  mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
  mkdir -p /run/sshd /run/home /etc/sudoers.d
  sed -i -e '/^admin:/d' -e 's|^root:.*|root:*:0:0::/run/home:/bin/sh|' -e '$a admin:*:4711:4711::/run/home:/bin/sh' /etc/passwd
  echo 'admin:*:1::::::' >>/etc/shadow
  sed -i 's|^root:[^:]*|root:*|' /etc/shadow
  echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin
  install -m 644 key.pub /etc/ssh/lab_keys
  printf '%s\n' "HostKey $PWD/h$1.key" 'AuthorizedKeysFile /etc/ssh/lab_keys' 'StrictModes no' 'UsePAM no' 'MaxStartups 100' >/etc/ssh/lab_config
}

write_services() {
  mkdir -p /etc/containerd /etc/cni/net.d /usr/local/bin /usr/local/sbin
  rm -rf /etc/cni/net.d/* /etc/kubernetes
  ctr oci spec | sed 's|"mounts": \[|&{"destination": "/opt/k8s", "source": "/opt/k8s", "type": "bind", "options": ["rbind", "ro"]},|; s|: 1024|: 8192|' >/etc/containerd/spec.json
  {
    containerd_settings /etc/cni/net.d
    printf '%s\n' '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]' 'runtime_type = "io.containerd.runc.v2"' 'base_runtime_spec = "/etc/containerd/spec.json"'
  } >/etc/containerd/config.toml
  cat >/usr/local/bin/systemctl <<'SCRIPT'
#!/bin/sh
stop() { [ ! -e /run/kubelet.pid ] || kill -9 "$(cat /run/kubelet.pid)"; rm -f /run/kubelet.pid; }
case "$1 ${2:-}" in
  "start containerd") containerd >/var/log/containerd.log 2>&1 & ;;
  "start kubelet" | "restart kubelet") stop; touch /run/kubelet.wanted ;;
  "stop kubelet") rm -f /run/kubelet.wanted; stop ;;
  "is-active "*) exit 3 ;;
esac
SCRIPT
  cat >/usr/local/sbin/reboot <<'SCRIPT'
#!/bin/sh
cat /proc/sys/kernel/random/uuid >/run/boot_id
hang-up
SCRIPT
  cat >/usr/local/sbin/hang-up <<'SCRIPT'
#!/bin/sh
# Breaks every SSH connection to this host.
for process in /proc/[0-9]*; do
  case $(tr -d '\0' <"$process/cmdline") in sshd*@notty*) kill -9 "${process#/proc/}" ;; esac
done 2>/dev/null
SCRIPT
  chmod +x /usr/local/bin/systemctl /usr/local/sbin/{reboot,hang-up}
}

supervise_kubelet() {
  local flags
  while sleep 0.3; do
    [[ -e /run/kubelet.wanted && -e /var/lib/kubelet/config.yaml ]] || continue
    read -ra flags < <(cut -d'"' -f2 /var/lib/kubelet/kubeadm-flags.env) || true
    /usr/local/bin/kubelet --config /var/lib/kubelet/config.yaml --kubeconfig /etc/kubernetes/kubelet.conf \
      --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf "${flags[@]}" >>/var/log/kubelet.log 2>&1 &
    echo $! >/run/kubelet.pid
    wait $! || rm -f /run/kubelet.pid
  done
}

case ${1:-} in
  check | run | network | host) "$@" ;;
  *) sed -n '2,5p' "$0" >&2; exit 2 ;;
esac
