# In place of Volcano's job controller. See docs/volcano.md.
crds: {volcano: false}
eviction: {enabled: false}
quota: {enabled: false}
job: {enabled: true, scheduler: volcano}
