image: caddy:2.10-alpine
replicas: 1
hostname: localhost
