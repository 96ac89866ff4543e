//! What a person can do, by reason.

use super::Explanation;

pub(super) fn of(explanation: &Explanation) -> Vec<String> {
    let identity = &explanation.identity;
    let place = if identity.namespace.is_empty() { String::new() } else { format!(" -n {}", identity.namespace) };
    let (own, workload) = (format!("{}{place}", identity.label), explanation.workload.as_deref().unwrap_or_default());
    let queue = explanation.pending.place.as_ref().map(|place| format!(" {}", place.cluster_queue)).unwrap_or_default();
    let doctor = "If this lasts, no controller is acting on it: kubectl berth doctor";
    let raise_priority = "Raise its priority with the label kueue.x-k8s.io/priority-class";
    let keep = format!("To keep it: kubectl annotate {own} berth.dev/ttl=never --overwrite");
    let quota = format!("See who uses what: kubectl berth quota{queue}");
    let edit = format!("kubectl edit {own}");
    let lines: &[&str] = match explanation.reason {
        "ShortOfQuota" => &["Wait for a holder to finish, or ask for less", raise_priority, &quota],
        "BehindInQueue" => &[
            "Wait for the Workload ahead of it",
            raise_priority,
            "An administrator can set the queue to BestEffortFIFO",
        ],
        "NeverFits" => &["Ask for less, or use another queue: waiting will not help", &quota],
        "OverBudget" => &[
            "Declare a shorter kueue.x-k8s.io/max-exec-time-seconds, wait for the next period, or have the Budget raised",
            &quota,
        ],
        "QueueMissing" => &[&format!(
            "Name a queue that exists in the label kueue.x-k8s.io/queue-name: kubectl get localqueues{place}"
        )],
        "QueueInactive" | "NamespaceNotAllowed" => {
            &["Use another queue, or have an administrator mend this one", &quota]
        }
        "Invalid" | "Unsupported" | "WorkloadFinished" => &["Correct what the message names, and submit it again"],
        "PriorityClassNotFound" => &["Create that class, or name one that exists: kubectl get workloadpriorityclasses"],
        "Deactivated" => {
            &[&format!(r#"kubectl patch workload/{workload}{place} --type=merge -p '{{"spec":{{"active":true}}}}'"#)]
        }
        "AdmissionGated" | "AwaitingChecks" | "Held" => &["Look to the controller that the message names"],
        "AwaitingPreemption" | "AwaitingOthersPods" | "BackingOff" => &["Wait: it goes on by itself"],
        "Preempted" | "Evicted" => &["Wait: it queues again once its pods have gone"],
        "Admissible" | "WouldPreempt" | "NoWorkload" | "Starting" | "Due" | "OverHistoryLimit" | "AwaitingLedger"
        | "NotAssessed" | "Replaced" | "Confirmed" | "Expired" => &[doctor],
        "PodsUnschedulable" => {
            &["Compare its requests, selector and tolerations with the nodes: quota does not promise a node"]
        }
        "PodsRefused" | "WriteFailed" => &["Correct what the API server names. It is tried again by itself"],
        "OrphanedPods" => {
            &[&format!("To free the quota, delete the pods whose annotation kueue.x-k8s.io/workload is {workload}")]
        }
        "PodsNotStarted" => &[&format!("See which pods: kubectl berth tree {own}")],
        "Suspended" => &[&format!("Resume it: {edit}")],
        "AwaitingTTL" | "WithinHistoryLimit" => &[&keep],
        "NoTTL" | "Kept" => &[&format!("To have it cleaned up: kubectl annotate {own} berth.dev/ttl=1h --overwrite")],
        "InvalidTTL" => &[&format!("Correct its TTL: {edit}")],
        "GitOpsManaged" => &["Remove it from its Git repository, or set includeGitOpsManaged in the policy"],
        "DeletionStuck" => &["Look to the controller that owns the finalizer"],
        "PolicyUnreadable" => &["Find the policy at fault: kubectl get cleanuppolicies"],
        "Gone" => &[
            "berth-ttl logs each object that it deletes, with the rule",
            "To keep the next one, annotate it with berth.dev/ttl=never",
        ],
        "AwaitingConfirmation" => {
            &[&format!("To let the old copy go, set the task's suppressDeletion to false: {edit}")]
        }
        "OnlyCopyKept" => &[
            "Find out why the new clusters do not serve it",
            &format!("To let the only copy go, set the task's suppressDeletion to false: {edit}"),
        ],
        "AwaitingScheduler" | "NoTargetCluster" | "AwaitingReplicas" | "AwaitingHealth" | "HeldWithoutReplacement" => {
            &[
                "Find out why the new clusters do not serve it",
                &format!(
                    "To keep the old copy past the deadline: kubectl annotate {own} berth.dev/hold-without-replacement=24h --overwrite"
                ),
            ]
        }
        _ => &[],
    };
    let stuck = explanation.pending.holders.iter().filter(|holder| holder.cannot_be_preempted).take(1).map(|holder| {
        let (name, namespace) = (&holder.workload, &holder.namespace);
        format!("Nothing can preempt one holder: kubectl berth why workload/{name} -n {namespace}")
    });
    stuck.chain(lines.iter().map(|line| (*line).to_owned())).collect()
}
