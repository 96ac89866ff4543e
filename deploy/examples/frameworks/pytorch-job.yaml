# A PyTorchJob for the LocalQueue `main` of ../quota/queues.yaml. It needs Kubeflow's training operator.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: train
  namespace: team
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  runPolicy:
    # Without this, pods that are still running when the job finishes keep its quota.
    cleanPodPolicy: Running
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch
              command: [python, -c, "import torch.distributed as group; group.init_process_group('gloo'); group.barrier()"]
              resources:
                requests: {cpu: 500m}
    Worker:
      replicas: 2
      template: *pod
