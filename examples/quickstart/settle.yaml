apiVersion: kubesettle.dev/v1alpha1
kind: Cluster
metadata:
  name: quickstart
spec:
  provider:
    local:
      nodes: auto # real where this machine allows it, and simulated elsewhere
      ports:
        - node: 30080 # Settle picks a free port on 127.0.0.1; `host: 8080` would choose one
      images: # made from pinned packages, so no registry is needed
        - builtin: traefik
        - builtin: caddy
  version: 1.34.3
  pools:
    - name: workers
      count: 2
      labels: {tier: web}
  # These are listed in the wrong order on purpose, and so are the objects in them.
  addons:
    - name: smoke-test
      manifests: [addons/smoke-test.yaml]
      needs: [shop] # nothing in the Job says that it calls the shop
    - name: shop
      manifests: [addons/shop.yaml]
    - name: catalog
      manifests: [addons/catalog.yaml]
    - name: ingress
      manifests: [addons/traefik.yaml]
    - name: credentials # every pod above waits for this, and gets them
      credentials:
        google: {file: dummy-credentials.json, project: quickstart} # `google: {}` takes your own
