apiVersion: v2
name: shop
description: A web server that stands in for an application
version: 1.0.0
