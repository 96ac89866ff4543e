# Chart values that run only berth-ttl, which deletes finished work. See docs/ttl.md.
eviction: {enabled: false}
quota: {enabled: false}
