{{/* Written by `cargo xtask codegen` from the registry of job kinds. Do not edit. */}}
{{- define "berth.jobKinds" -}}
[
  {"group":"batch","locksTemplate":true,"resource":"jobs","suspendField":["spec","suspend"],"version":"v1"},
  {"group":"jobset.x-k8s.io","locksTemplate":false,"resource":"jobsets","suspendField":["spec","suspend"],"version":"v1alpha2"},
  {"group":"kubeflow.org","locksTemplate":false,"resource":"pytorchjobs","suspendField":["spec","runPolicy","suspend"],"version":"v1"},
  {"group":"kubeflow.org","locksTemplate":false,"resource":"tfjobs","suspendField":["spec","runPolicy","suspend"],"version":"v1"},
  {"group":"kubeflow.org","locksTemplate":false,"resource":"xgboostjobs","suspendField":["spec","runPolicy","suspend"],"version":"v1"},
  {"group":"kubeflow.org","locksTemplate":false,"resource":"paddlejobs","suspendField":["spec","runPolicy","suspend"],"version":"v1"},
  {"group":"kubeflow.org","locksTemplate":false,"resource":"jaxjobs","suspendField":["spec","runPolicy","suspend"],"version":"v1"},
  {"group":"kubeflow.org","locksTemplate":false,"resource":"mpijobs","suspendField":["spec","runPolicy","suspend"],"version":"v2beta1"},
  {"group":"ray.io","locksTemplate":false,"resource":"rayclusters","suspendField":["spec","suspend"],"version":"v1"},
  {"group":"ray.io","locksTemplate":false,"resource":"rayjobs","suspendField":["spec","suspend"],"version":"v1"},
  {"group":"ray.io","locksTemplate":false,"resource":"rayservices","suspendField":["spec","rayClusterConfig","suspend"],"version":"v1"},
  {"group":"trainer.kubeflow.org","locksTemplate":false,"resource":"trainjobs","suspendField":["spec","suspend"],"version":"v1alpha1"},
  {"group":"sparkoperator.k8s.io","locksTemplate":false,"resource":"sparkapplications","suspendField":["spec","suspend"],"version":"v1beta2"},
  {"group":"workload.codeflare.dev","locksTemplate":false,"resource":"appwrappers","suspendField":["spec","suspend"],"version":"v1beta2"}
]
{{- end -}}
