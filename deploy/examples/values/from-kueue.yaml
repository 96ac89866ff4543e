# Chart values for taking a cluster over from Kueue. See docs/from-kueue.md.
crds: {kueue: false}
eviction: {enabled: false}
quota:
  # Replace this with your Kueue's Configuration, without its apiVersion and kind.
  config:
    waitForPodsReady: {timeout: 30m}
