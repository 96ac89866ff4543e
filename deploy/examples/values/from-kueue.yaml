# Taking over from Kueue. See docs/from-kueue.md.
crds: {kueue: false}
eviction: {enabled: false}
quota:
  # Your Kueue's Configuration goes here.
  config:
    waitForPodsReady: {timeout: 30m}
