apiVersion: v2
name: berth
description: Controllers that take Kubernetes batch work from queue to clean-up
type: application
version: 0.1.0
appVersion: 0.1.0
