//! The batch kinds that berth only reads, as [`crate::Document`]s.

use crate::meta::{Kind, KindInfo};
pub use crate::volcano::VOLCANO_JOB;

pub const POD: Kind = &KindInfo::namespaced("v1", "Pod", "pods");
pub const DAEMON_SET: Kind = &KindInfo::namespaced("apps/v1", "DaemonSet", "daemonsets");
pub const DEPLOYMENT: Kind = &KindInfo::namespaced("apps/v1", "Deployment", "deployments");
pub const REPLICA_SET: Kind = &KindInfo::namespaced("apps/v1", "ReplicaSet", "replicasets");
pub const STATEFUL_SET: Kind = &KindInfo::namespaced("apps/v1", "StatefulSet", "statefulsets");
pub const LEADER_WORKER_SET: Kind =
    &KindInfo::namespaced("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets");
pub const WORKLOAD_V1BETA1: Kind = &KindInfo::namespaced("kueue.x-k8s.io/v1beta1", "Workload", "workloads");
pub const JAX_JOB: Kind = &KindInfo::namespaced("kubeflow.org/v1", "JAXJob", "jaxjobs");
pub const MPI_JOB_V1: Kind = &KindInfo::namespaced("kubeflow.org/v1", "MPIJob", "mpijobs");
pub const PADDLE_JOB: Kind = &KindInfo::namespaced("kubeflow.org/v1", "PaddleJob", "paddlejobs");
pub const PYTORCH_JOB: Kind = &KindInfo::namespaced("kubeflow.org/v1", "PyTorchJob", "pytorchjobs");
pub const TF_JOB: Kind = &KindInfo::namespaced("kubeflow.org/v1", "TFJob", "tfjobs");
pub const XGBOOST_JOB: Kind = &KindInfo::namespaced("kubeflow.org/v1", "XGBoostJob", "xgboostjobs");
/// The kinds of Kubeflow's training operator, which share one status.
pub const KUBEFLOW_JOBS: [Kind; 6] = [JAX_JOB, MPI_JOB_V1, PADDLE_JOB, PYTORCH_JOB, TF_JOB, XGBOOST_JOB];
/// The same group and kind as one of those, under another operator.
pub const MPI_JOB_V2: Kind = &KindInfo::namespaced("kubeflow.org/v2beta1", "MPIJob", "mpijobs");
pub const TRAIN_JOB: Kind = &KindInfo::namespaced("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs");
pub const TRAINING_RUNTIME: Kind =
    &KindInfo::namespaced("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", "trainingruntimes");
pub const CLUSTER_TRAINING_RUNTIME: Kind =
    &KindInfo::cluster_scoped("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "clustertrainingruntimes");
/// The kinds of runtime that a TrainJob can name.
pub const TRAINING_RUNTIMES: [Kind; 2] = [TRAINING_RUNTIME, CLUSTER_TRAINING_RUNTIME];
pub const APP_WRAPPER: Kind = &KindInfo::namespaced("workload.codeflare.dev/v1beta2", "AppWrapper", "appwrappers");
pub const RAY_JOB: Kind = &KindInfo::namespaced("ray.io/v1", "RayJob", "rayjobs");
pub const RAY_CLUSTER: Kind = &KindInfo::namespaced("ray.io/v1", "RayCluster", "rayclusters");
pub const RAY_SERVICE: Kind = &KindInfo::namespaced("ray.io/v1", "RayService", "rayservices");
pub const SPARK_APPLICATION: Kind =
    &KindInfo::namespaced("sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkapplications");
pub const WORKFLOW: Kind = &KindInfo::namespaced("argoproj.io/v1alpha1", "Workflow", "workflows");
pub const TEKTON_RUNS: [Kind; 2] = [
    &KindInfo::namespaced("tekton.dev/v1", "PipelineRun", "pipelineruns"),
    &KindInfo::namespaced("tekton.dev/v1", "TaskRun", "taskruns"),
];
