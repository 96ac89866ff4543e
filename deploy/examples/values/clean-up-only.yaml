eviction: {enabled: false}
quota: {enabled: false}
