# The benchmark fills in the words in capitals. The app answers with its config, and with what the webhook has added.
apiVersion: v1
kind: ConfigMap
metadata: {name: NAME, namespace: apps}
data: {GREETING: VALUE}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: NAME, namespace: apps}
spec:
  selector:
    matchLabels: {app: NAME}
  template:
    metadata:
      labels: {app: NAME}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: app
          image: example.test/busybox:1
          command: [sh, -c, 'echo "$GREETING $MARK" >/tmp/index.html && exec httpd -f -p 8080 -h /tmp']
          envFrom:
            - configMapRef: {name: NAME}
          env:
            - name: MARK
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['mark']"}
          readinessProbe:
            httpGet: {path: /, port: 8080}
            periodSeconds: 1
---
apiVersion: v1
kind: Service
metadata: {name: NAME, namespace: apps}
spec:
  selector: {app: NAME}
  ports:
    - {port: 80, targetPort: 8080}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: NAME, namespace: apps}
spec:
  ingressClassName: traefik
  rules:
    - host: NAME.test
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: NAME, port: {number: 80}}
---
apiVersion: platform.test/v1
kind: Site
metadata: {name: NAME, namespace: apps}
spec: {host: NAME.test}
