# Chart values for taking a cluster over from Kueue. Add Kueue's ConfigMap with --set-file quota.configFile=FILE. See
# docs/from-kueue.md.
crds: {kueue: false}
eviction: {enabled: false}
