apiVersion: kubesettle.dev/v1alpha1
kind: Cluster
metadata:
  name: quickstart
spec:
  provider:
    local: {}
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
    - name: credentials # every pod above waits for this, and gets them
      credentials:
        google: {file: dummy-credentials.json, project: quickstart} # `google: {}` takes your own
