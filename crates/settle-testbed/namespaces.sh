#!/usr/bin/env bash
# For hosts.sh: a machine in private namespaces and cgroups, with a container runtime.

CONTROLLERS=(cpu cpuacct cpuset memory pids devices freezer blkio)

refuse() { echo "this tier of tests needs $*" >&2; exit 1; }
is_cgroup_v2() { [ -f /sys/fs/cgroup/cgroup.controllers ]; }

# Refuses unless this machine can run a node, and has these programs too.
check_for() {
  [ "$(id -u)" = 0 ] || refuse root
  for program in containerd ctr runc iptables conntrack ip nsenter openssl /bin/busybox /usr/lib/cni/bridge "$@"; do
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

# Moves this shell into new cgroups named $1.
enter_cgroups() {
  for cgroup in $(parent_cgroups | sed "s|\$|/$1|"); do
    mkdir "$cgroup"
    for setting in cpuset.cpus cpuset.mems; do
      if ! is_cgroup_v2 && [ -f "$cgroup/$setting" ]; then cat "$cgroup/../$setting" >"$cgroup/$setting"; fi
    done
    echo $BASHPID >"$cgroup/cgroup.procs"
  done
}

# Removes the current folder, and the cgroups whose names start with its own.
clean_up() {
  for parent in $(parent_cgroups); do
    find "$parent/$(basename "$PWD")"* -depth -type d -exec rmdir {} + || true
  done
  rm -rf "$PWD"
}

# Packs image/root as the archive $1, with the JSON fields $2 as its configuration, under the names that follow.
pack_image() {
  local archive=$1 config=$2 names
  shift 2
  names=$(printf '"%s",' "$@")
  mkdir -p image/root/{bin,lib64,tmp}
  cp /lib64/ld-linux-x86-64.so.2 image/root/lib64/ # the Kubernetes programs need a loader, though no library
  cp /bin/busybox image/root/bin/
  /bin/busybox --list | grep -vx busybox | sed 's|^|image/root/bin/|' | xargs -n1 ln -s busybox
  tar -C image/root -cf image/layer.tar .
  cat >image/config.json <<JSON
{"architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/bin"], $config},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum image/layer.tar | cut -d' ' -f1)"]}}
JSON
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [${names%,}], \"Layers\": [\"layer.tar\"]}]" >image/manifest.json
  tar -C image -cf "$archive" manifest.json config.json layer.tar
  rm -r image
}

# Prints containerd's settings, with the network configuration in the folder $1.
containerd_settings() {
  cat <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "example.test/tools:1"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$1"
TOML
}

# Gives a new mount namespace its own state, cgroup tree and copies of the sysctls that a kubelet sets.
isolate_mounts() {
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
  for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    [ -f /proc/sys/$setting ] || continue
    cat /proc/sys/$setting >"/run/${setting//\//_}"
    mount --bind "/run/${setting//\//_}" /proc/sys/$setting
  done
}
