# Chart values that replace Volcano's job controller, and keep its scheduler. See docs/volcano.md.
crds: {volcano: false}
eviction: {enabled: false}
quota: {enabled: false}
job: {enabled: true, scheduler: volcano}
