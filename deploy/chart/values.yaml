image:
  # An image with berth-ttl, berth-eviction and berth-quota on its PATH.
  repository: berth
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

ttl:
  enabled: true
  replicas: 2
  extraArgs: []

eviction:
  enabled: true
  replicas: 2
  extraArgs: []

quota:
  enabled: true
  replicas: 2
  extraArgs: []
  # Kueue's Configuration, without apiVersion and kind. See docs/quota.md.
  config: {}
