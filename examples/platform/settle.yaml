# yaml-language-server: $schema=../../docs/settle.schema.json
apiVersion: kubesettle.dev/v1alpha1
kind: Cluster
metadata:
  name: platform
spec:
  inventoryNamespace: shop
  addons:
    # The rules of the namespace: default limits, and who may talk to whom.
    - name: policies
      namespace: shop
      kustomize: policies

    # The database's password. Settle sees that the shop's pods read it, and applies it first.
    - name: secrets
      namespace: shop
      manifests:
        - secrets/${ENVIRONMENT}.yaml

    - name: shop
      namespace: shop
      needs: [policies]
      helm:
        chart: ./charts/shop
        values:
          hostname: ${HOSTNAME_OF_SHOP}

    - name: sample-data
      namespace: shop
      manifests: [sample-data.yaml]

  environments:
    # A cluster on this machine. Its nodes are simulated, so no image is pulled and no container runs.
    staging:
      provider:
        local: {nodes: simulated}
      variables:
        ENVIRONMENT: staging
        HOSTNAME_OF_SHOP: shop.staging.example.com

    # A cluster that exists, by its context in your kubeconfig.
    prod:
      provider:
        existing: {context: prod}
      variables:
        ENVIRONMENT: prod
        HOSTNAME_OF_SHOP: shop.example.com
      addons:
        shop:
          values:
            replicas: 3
        policies:
          patches:
            - target: LimitRange/defaults
              patch:
                - {op: replace, path: /spec/limits/0/default/memory, value: 512Mi}
        sample-data:
          enabled: false
