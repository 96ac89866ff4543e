# Chart values that run only berth-eviction, in Karmada's host cluster. See docs/eviction.md.
crds: {berth: false}
aggregateRoles: false
ttl: {enabled: false}
quota: {enabled: false}
eviction:
  karmada: {kubeconfigSecret: karmada}
