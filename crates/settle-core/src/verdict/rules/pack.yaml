# Rules for popular operators, in the format of docs/rules.md.

- kind: Certificate.networking.internal.knative.dev
  name: routing-serving-certs
  waive: true
  reason: Knative ships it, and nothing answers it unless internal TLS is turned on
