apiVersion: v2
name: berth
description: Controllers that take Kubernetes batch work from queue to clean-up
type: application
kubeVersion: ">=1.30.0-0"
version: 0.2.0
appVersion: 0.2.0
