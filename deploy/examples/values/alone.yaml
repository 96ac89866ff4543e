# A cluster with no other batch system: quota, Volcano Jobs and clean-up.
eviction: {enabled: false}
job: {enabled: true}
