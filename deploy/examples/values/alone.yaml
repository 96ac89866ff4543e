# Chart values for a cluster with no other batch system. They run quota, Volcano Jobs and clean-up.
eviction: {enabled: false}
job: {enabled: true}
