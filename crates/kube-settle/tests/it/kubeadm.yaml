apiVersion: kubesettle.dev/v1alpha1
kind: Cluster
metadata: {name: metal}
spec:
  version: "${VERSION}"
  provider:
    hosts:
      ssh: {configFile: ssh_config}
      controlPlaneEndpoint: 10.98.0.11:6443
      machines: [MACHINES]
      kubeadm:
        - kind: ClusterConfiguration
          imageRepository: example.test
          encryptionAlgorithm: ECDSA-P256
          etcd: {local: {imageTag: 3.4.16}}
          dns: {disabled: true}
          proxy: {disabled: true}
        - kind: InitConfiguration
          nodeRegistration: {ignorePreflightErrors: [all], imagePullPolicy: Never}
          patches: {directory: /etc/patches}
        - kind: JoinConfiguration
          nodeRegistration: {ignorePreflightErrors: [all], imagePullPolicy: Never}
          patches: {directory: /etc/patches}
        - kind: UpgradeConfiguration
          apply: {ignorePreflightErrors: [all], imagePullPolicy: Never, etcdUpgrade: false}
          node: {ignorePreflightErrors: [all], imagePullPolicy: Never, etcdUpgrade: false}
        - kind: KubeletConfiguration
          cgroupDriver: cgroupfs
          cgroupsPerQOS: false
          enforceNodeAllocatable: [none]
          failSwapOn: false
          imageGCHighThresholdPercent: 100
          evictionHard: {memory.available: 1Mi}
          oomScoreAdj: 0
          resolvConf: ""
  provision:
    - name: runtime
      run: |
        systemctl start containerd
        for image in /opt/images/*; do
          until ctr -n k8s.io images import "$image"; do sleep 0.2; done
        done
    - name: old-etcd
      files:
        - path: /etc/patches/etcd.yaml
          content: |
            spec:
              containers:
                - name: etcd
                  livenessProbe: null
                  startupProbe: null
                  readinessProbe: {httpGet: {path: /health}}
    - name: own-network
      files: [{path: /etc/cni/net.d/declared, content: own}]
      run: touch /etc/cni/net.d/earlier
    # Control planes get their kubelet after `kubeadm upgrade`, and workers get it before.
    - name: kubeadm
      roles: [control-plane]
      when: changed
      run: ln -sf /opt/k8s/node-$SETTLE_VERSION/kubeadm /usr/local/bin/
    - name: kubelet
      roles: [control-plane]
      when: changed
      afterKubeadmUpgrade: true
      run: |
        grep -s image: /etc/kubernetes/manifests/kube-apiserver.yaml >/run/server-before-kubelet || true
        ln -sf /opt/k8s/node-$SETTLE_VERSION/kubelet /usr/local/bin/
    - name: kubernetes
      roles: [worker]
      when: changed
      run: ln -sf /opt/k8s/node-$SETTLE_VERSION/kubeadm /opt/k8s/node-$SETTLE_VERSION/kubelet /usr/local/bin/
  addons:
    - {name: network, namespace: kube-system, manifests: [network.yaml]}
    - {name: app, manifests: [app.yaml]}
  ready: {stableFor: 0}
