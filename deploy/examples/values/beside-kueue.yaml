# Chart values that only record usage, while Kueue goes on admitting jobs. See docs/beside-kueue.md.
ttl: {enabled: false}
eviction: {enabled: false}
quota: {mode: observe}
