# Read-only, beside a Kueue that runs. See docs/beside-kueue.md.
ttl: {enabled: false}
eviction: {enabled: false}
quota: {mode: observe}
