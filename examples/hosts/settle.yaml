# A kubeadm cluster on Debian 12 or Ubuntu 22.04 and later. Put your own machines here, and run `settle up`.
apiVersion: kubesettle.dev/v1alpha1
kind: Cluster
metadata: {name: metal}
spec:
  version: 1.34.3
  provider:
    hosts:
      ssh: {user: "${SSH_USER:-root}"}
      machines:
        - {name: cp-1, address: 192.0.2.11, roles: [control-plane]}
        - {name: worker-1, address: 192.0.2.21}
        - {name: worker-2, address: 192.0.2.22}
      kubeadm:
        - kind: ClusterConfiguration
          networking: {podSubnet: 10.244.0.0/16}

  provision:
    - name: kernel
      when: changed
      files:
        - {path: /etc/modules-load.d/kubernetes.conf, content: "overlay\nbr_netfilter\n"}
        - path: /etc/sysctl.d/99-kubernetes.conf
          content: |
            net.ipv4.ip_forward = 1
            net.bridge.bridge-nf-call-iptables = 1
      run: |
        modprobe -a overlay br_netfilter
        sysctl --system
        swapoff -a
        sed -i '/^[^#].*\sswap\s/s/^/#/' /etc/fstab

    # At first boot something else often holds the package lock, so these retry.
    - name: packages
      retry: {for: 5m}
      run: |
        apt-get update
        DEBIAN_FRONTEND=noninteractive apt-get install -y ca-certificates conntrack containerd curl

    - name: containerd
      run: |
        mkdir -p /etc/containerd
        containerd config default | sed 's/SystemdCgroup = false/SystemdCgroup = true/' >/etc/containerd/config.toml
        systemctl restart containerd

    # These name the version, so they run again in each host's turn of an upgrade.
    - name: kubeadm
      when: changed
      retry: {for: 5m}
      run: |
        source=https://pkgs.k8s.io/core:/stable:/v$(echo "$SETTLE_VERSION" | cut -d. -f1,2)/deb/
        mkdir -p /etc/apt/keyrings
        curl -fsSL -o /etc/apt/keyrings/kubernetes.asc "$source"Release.key
        echo "deb [signed-by=/etc/apt/keyrings/kubernetes.asc] $source /" >/etc/apt/sources.list.d/kubernetes.list
        apt-get update
        DEBIAN_FRONTEND=noninteractive apt-get install -y --allow-change-held-packages "kubeadm=$SETTLE_VERSION-*"
        apt-mark hold kubeadm

    # A kubelet must not be newer than its API server, so in an upgrade this waits for `kubeadm upgrade`.
    - name: kubelet
      when: changed
      afterKubeadmUpgrade: true
      retry: {for: 5m}
      run: |
        DEBIAN_FRONTEND=noninteractive apt-get install -y --allow-change-held-packages "kubelet=$SETTLE_VERSION-*"
        apt-mark hold kubelet
        systemctl enable kubelet

  addons:
    - name: network
      manifests: [https://github.com/flannel-io/flannel/releases/download/v0.27.4/kube-flannel.yml]
