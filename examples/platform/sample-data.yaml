apiVersion: v1
kind: ConfigMap
metadata:
  name: sample-data
data:
  products.csv: |
    name,price
    teapot,24
    kettle,39
