//! The "What you can do" lines of `why`, for each reason.

use berth_api::frameworks::{DEPLOYMENT, LEADER_WORKER_SET, STATEFUL_SET};
use berth_api::kueue::QUEUE_NAME_LABEL;
use berth_workload::hold::HOLD_ANNOTATION;

use super::{Circumstance, Explanation, HigherClass};

pub(super) fn of(explanation: &Explanation) -> Vec<String> {
    let identity = &explanation.identity;
    let place = if identity.namespace.is_empty() { String::new() } else { format!(" -n {}", identity.namespace) };
    let (own, workload) = (format!("{}{place}", identity.label), explanation.workload.as_deref().unwrap_or_default());
    let queue = explanation.pending.place.as_ref().map(|place| format!(" {}", place.cluster_queue)).unwrap_or_default();
    let doctor = "If this lasts, no controller is acting on it: kubectl berth doctor";
    let raise_priority = &match &explanation.higher_class {
        HigherClass::Named(class, value) => {
            format!("Raise its priority to {value}, with the label kueue.x-k8s.io/priority-class={class}")
        }
        HigherClass::Unknown => "Raise its priority, with the label kueue.x-k8s.io/priority-class".into(),
        HigherClass::None => String::new(),
    };
    let keep = format!("To keep it: kubectl annotate {own} berth.dev/ttl=never --overwrite");
    let quota = format!("See who uses what: kubectl berth quota{queue}");
    let topology = "See what is free in each domain: kubectl berth topology";
    let edit = format!("kubectl edit {own}");
    let lines: &[&str] = match explanation.reason {
        "ShortOfQuota" => &["Wait for a Workload that holds quota to finish, or request less", raise_priority, &quota],
        "ShortOfRoom" => &[
            "Wait for a Workload on those nodes to finish, ask for fewer pods, or accept a wider level of the Topology",
            topology,
        ],
        "Unplaceable" => &[
            "Ask for fewer or smaller pods, accept a wider level of the Topology, or have nodes added",
            "If the message counts nodes as excluded, compare its selector, affinity and tolerations with them",
            topology,
        ],
        "AwaitingPlacement" => &[topology],
        "NodesNotVisible" => &["Have an administrator check berth-quota's permissions: kubectl berth doctor"],
        "DevicesNotVisible" => &["Have an administrator check the rights to list that kind: yours, and berth-quota's"],
        "DevicesUncountable" => &["Change what the message names, or have an administrator map the DeviceClass"],
        "DevicesMissing" => {
            &["Create what is missing, or compare the selectors with the devices: kubectl get resourceslices -o yaml"]
        }
        "BehindInQueue" if explanation.pending.can_backfill => &["Wait for the Workload ahead of it", raise_priority],
        "BehindInQueue" => &[
            "Wait for the Workload ahead of it",
            raise_priority,
            "An administrator can let short jobs go ahead, with the annotation berth.dev/backfill=true on the ClusterQueue",
        ],
        "NeverFits" if explanation.message.contains("cannot use flavor") => {
            &["Change what the message names, or use another queue: waiting will not help", &quota]
        }
        "NeverFits" => &["Request less, or use another queue: waiting will not help", &quota],
        "OverBudget" if explanation.message.contains("maximum execution time") => &[
            "Declare a shorter kueue.x-k8s.io/max-exec-time-seconds, wait for the next period, or have the Budget raised",
            &quota,
        ],
        "OverBudget" => &["Wait for the next period, or have the Budget raised", &quota],
        "DryRun" => &["To let the policy delete, set its spec.dryRun to false"],
        "QueueMissing" => &[&format!(
            "Name a queue that exists in the label kueue.x-k8s.io/queue-name: kubectl get localqueues{place}"
        )],
        "QueueInactive" | "NamespaceNotAllowed" => {
            &["Use another queue, or have an administrator fix this one", &quota]
        }
        "Invalid" | "Unsupported" | "WorkloadFinished" => &["Correct what the message names, and submit it again"],
        "PriorityClassNotFound" => {
            &["Create that class, or name one that exists: kubectl get workloadpriorityclasses,priorityclasses"]
        }
        "Deactivated" => &[
            match explanation.message.contains("has run for its maximum") {
                true => "Submit it again, with a longer kueue.x-k8s.io/max-exec-time-seconds",
                false => "",
            },
            &format!(
                "Someone who may edit Workloads can queue it again: kubectl berth resume workload/{workload}{place}"
            ),
        ],
        "AwaitingChecks" => {
            &["Wait for the checks. If one does not pass, see its controller: kubectl get admissionchecks -o yaml"]
        }
        "Held" | "Evicted" if explanation.message.contains(HOLD_ANNOTATION) => {
            &[&format!("To let it queue again: kubectl berth resume {own}")]
        }
        "AdmissionGated" | "Held" => &["Check the controller that the message names"],
        "AwaitingPreemption" | "AwaitingOthersPods" | "BackingOff" => &["Wait: it will continue without your help"],
        "Preempted" | "Evicted" => &["Wait: it queues again once its pods have gone"],
        "NoWorkload" if explanation.message.contains("Not queued") => &["Correct what the message names"],
        "Admissible" | "WouldPreempt" | "NoWorkload" | "Starting" | "Due" | "OverHistoryLimit" | "AwaitingLedger"
        | "NotAssessed" | "Replaced" | "Confirmed" | "Expired" => &[doctor],
        "PodsUnschedulable" => {
            &["Compare its requests, selector and tolerations with the nodes: quota does not promise a node"]
        }
        "PodsRefused" | "WriteFailed" => {
            &["Correct what the API server's message names. The request is retried automatically"]
        }
        "ErrWorkloadCompose" => &["Create the group's other pods, or correct what the message names"],
        "WorkloadNameConflict" => &["Give the pod group another name, or delete the Workload that has it"],
        "PrebuiltWorkloadNotFound" => &["Create that Workload, without an owner"],
        "AwaitingReplacementPods" => {
            &[&format!("Replace its pods, or end the group: kubectl delete workload/{workload}{place}")]
        }
        "KeptForReplacement" => &[
            "Create a replacement in the same group. It needs a new name, since this pod still has its own",
            &format!(
                "To release it, end the group, which deletes all its pods: kubectl delete workload/{workload}{place}"
            ),
        ],
        "PodsMissing" => &[
            &format!("See which pods are left: kubectl berth tree {own}"),
            "Unless a controller does so, create replacements in the same group, under new names",
            &format!("To free the quota, end the group, which deletes all its pods: kubectl delete {own}"),
        ],
        "PodsGated" => &[&format!("See which pods: kubectl berth tree {own}"), doctor],
        "OrphanedPods" if workload.is_empty() => {
            &[&format!("Delete the pods that this shows: kubectl berth tree {own}")]
        }
        "OrphanedPods" => {
            &[&format!("To free the quota, delete the pods whose annotation kueue.x-k8s.io/workload is {workload}")]
        }
        "PodsNotStarted" => &[&format!("See which pods: kubectl berth tree {own}")],
        "Suspended" => &[&format!("Resume it: {edit}")],
        "AwaitingTTL" | "WithinHistoryLimit" => &[&keep],
        "NoTTL" | "Kept" => &[&format!("To have it cleaned up: kubectl annotate {own} berth.dev/ttl=1h --overwrite")],
        "PoliciesNotVisible" => {
            &[&format!("To decide for yourself: kubectl annotate {own} berth.dev/ttl=1h --overwrite")]
        }
        "InvalidTTL" => &[&format!("Correct its TTL: {edit}")],
        "GitOpsManaged" => &["Remove it from its Git repository, or set includeGitOpsManaged in the policy"],
        "DeletionStuck" => &["Check the controller that owns the finalizer"],
        "PolicyUnreadable" => &["Find the policy at fault: kubectl get cleanuppolicies"],
        "Gone" if explanation.circumstance.is_some() => &[],
        "Gone" => &[
            "berth-ttl logs each object that it deletes, with the rule",
            "To keep the next one, annotate it with berth.dev/ttl=never",
        ],
        "AwaitingConfirmation" => {
            &[&format!("To remove the old copy, set the task's suppressDeletion to false: {edit}")]
        }
        "OnlyCopyKept" => &[
            "Find out why the workload is not healthy in the new clusters",
            &format!("To remove the only copy, set the task's suppressDeletion to false: {edit}"),
        ],
        "AwaitingScheduler" | "NoTargetCluster" | "AwaitingReplicas" | "AwaitingHealth" | "HeldWithoutReplacement" => {
            &[
                "Find out why the workload is not healthy in the new clusters",
                &format!(
                    "To keep the old copy past the deadline: kubectl annotate {own} berth.dev/hold-without-replacement=24h --overwrite"
                ),
            ]
        }
        _ => &[],
    };
    let stuck = explanation.pending.holders.iter().filter(|holder| holder.cannot_be_preempted).take(1).map(|holder| {
        let (name, namespace) = (&holder.workload, &holder.namespace);
        format!("A Workload that holds the quota cannot be preempted: kubectl berth why workload/{name} -n {namespace}")
    });
    let particular = explanation.circumstance.iter().map(|circumstance| for_circumstance(circumstance, &place));
    let own_queue = explanation.pending.place.as_ref().map(|place| &place.cluster_queue);
    let in_the_way = explanation.pending.closest.iter().flat_map(|closest| &closest.in_the_way);
    let other_queues =
        in_the_way.filter_map(|holder| holder.cluster_queue.as_ref()).filter(|it| Some(*it) != own_queue);
    let protected = other_queues.take(1).map(|queue| {
        format!("Workloads of ClusterQueue {queue} are in the way. Whatever their priority, they can be preempted only while that queue borrows")
    });
    let shorter = (explanation.reason == "BehindInQueue" && explanation.pending.can_backfill).then(|| {
        "To go ahead, it must end before that Workload can start: declare a short kueue.x-k8s.io/max-exec-time-seconds".into()
    });
    stuck
        .chain(protected)
        .chain(shorter)
        .chain(lines.iter().filter(|line| !line.is_empty()).map(|line| (*line).to_owned()))
        .chain(particular)
        .collect()
}

fn for_circumstance(circumstance: &Circumstance, place: &str) -> String {
    match circumstance {
        Circumstance::StoppedPod => {
            "A pod cannot be suspended. Unless a controller replaces it, create it again".into()
        }
        Circumstance::DeletedWhenDeactivated => {
            "To keep the next one, set spec.active of its Workload to true before it is deleted".into()
        }
        Circumstance::ExcessPod => {
            "Create no more pods than the group's kueue.x-k8s.io/pod-group-total-count, or use another group".into()
        }
        Circumstance::OutsideQuota { owner, names_queue, is_paused } => {
            let (own, label) = (format!("{}{place}", owner.label), format!("{QUEUE_NAME_LABEL}=QUEUE"));
            let is_set = [DEPLOYMENT, STATEFUL_SET, LEADER_WORKER_SET].iter().any(|kind| kind.name == owner.kind);
            match (is_set, names_queue) {
                (true, true) if owner.kind == DEPLOYMENT.name => {
                    let verb = if *is_paused { "resume" } else { "restart" };
                    format!("To replace its pods with queued ones: kubectl rollout {verb} {own}")
                }
                (true, false) => {
                    format!("To queue it, scale it to zero, label it, and scale it up: kubectl label {own} {label}")
                }
                _ => format!("To queue it, delete {} and create it again with the label {label}", owner.label),
            }
        }
    }
}
