apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-http
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: http
