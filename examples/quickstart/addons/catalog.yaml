# These need their kind, defined below, and their namespace, defined by another addon.
apiVersion: quickstart.kubesettle.dev/v1
kind: Product
metadata: {name: teapot, namespace: shop}
spec: {cents: 2400}
---
apiVersion: quickstart.kubesettle.dev/v1
kind: Product
metadata: {name: kettle, namespace: shop}
spec: {cents: 3900}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: products.quickstart.kubesettle.dev
spec:
  group: quickstart.kubesettle.dev
  scope: Namespaced
  names: {kind: Product, plural: products, singular: product}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Cents, type: integer, jsonPath: .spec.cents}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [cents]
              properties:
                cents: {type: integer, minimum: 0}
