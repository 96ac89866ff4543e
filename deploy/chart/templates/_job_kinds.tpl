{{/* Written by `cargo xtask codegen` from the registry of job kinds. Do not edit. */}}
{{- define "berth.jobKinds" -}}
[
  {"group":"batch","locksTemplate":true,"resource":"jobs","suspendField":["spec","suspend"],"version":"v1"},
  {"group":"jobset.x-k8s.io","locksTemplate":false,"resource":"jobsets","suspendField":["spec","suspend"],"version":"v1alpha2"},
  {"group":"kubeflow.org","locksTemplate":false,"resource":"pytorchjobs","suspendField":["spec","runPolicy","suspend"],"version":"v1"}
]
{{- end -}}
