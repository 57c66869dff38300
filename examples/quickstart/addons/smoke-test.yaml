apiVersion: batch/v1
kind: Job
metadata: {name: smoke-test, namespace: shop}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: check
          image: settle.local/traefik
          # Traefik's health check serves as an HTTP client here. It fails unless http://web/ping answers.
          args: [healthcheck, --ping.entrypoint=shop, "--entrypoints.shop.address=web:80"]
