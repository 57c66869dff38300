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
          image: busybox:1.37
          command: [wget, -qO-, "http://web"]
