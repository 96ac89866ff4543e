use crate::*;

#[test]
fn an_invalid_job_gets_the_cause_and_no_pods() {
    let one = |patch: Value| json!({"tasks": [with(task("w", 2), patch)]});
    let of_job = |patch: Value| with(one(json!({})), patch);
    let policies = |list: Value| of_job(json!({"policies": list}));
    let plugin = |name: &str, arguments: &[&str]| of_job(json!({"plugins": {name: arguments}}));
    let after = |name, other| with(task(name, 1), json!({"dependsOn": {"name": [other]}}));
    let partitions = |policy: Value| one(json!({"partitionPolicy": policy}));
    let long = "x".repeat(57);
    assert_eq!(made(json!({"tasks": [task(&long, 10)]})).pods.len(), 10);
    for (spec, cause) in [
        (json!({}), "no tasks"),
        (json!({"tasks": "many"}), ".spec: invalid type"),
        (json!({"tasks": [task(&long, 11)]}), "longer than 63"),
        (json!({"tasks": [task("a", 50_000), task("b", 1)]}), "limit is 50000"),
        (json!({"tasks": [after("a", "b"), after("b", "a")]}), "cycle"),
        (json!({"tasks": [after("a", "nobody")]}), "nobody, which is not a task"),
        (one(json!({"name": "Big"})), "not a DNS label"),
        (one(json!({"minAvailable": 3})), "more than its 2 replicas"),
        (one(json!({"template": null})), "no template"),
        (one(json!({"template": {"spec": {"containers": []}}})), "no containers"),
        (one(json!({"template": {"spec": {"containers": [{"name": "a"}]}}})), "no image"),
        (one(json!({"template": {"spec": {"hostname": "a; reboot"}}})), "not a DNS label"),
        (one(json!({"topologyPolicy": "restricted"})), "whole CPUs"),
        (partitions(json!({"totalPartitions": 2, "partitionSize": 2})), "totalPartitions times"),
        (
            with(partitions(json!({"totalPartitions": 2, "partitionSize": 1})), json!({"minAvailable": 3})),
            "minAvailable 3",
        ),
        (of_job(json!({"networkTopology": {"highestTierAllowed": 1, "highestTierName": "rack"}})), "not both"),
        (of_job(json!({"volumes": [{"mountPath": "/a"}]})), "needs a volumeClaimName"),
        (
            of_job(json!({"volumes": [{"mountPath": "/a", "volumeClaimName": "../../secrets/x"}]})),
            "not a valid volumeClaimName",
        ),
        (
            of_job(
                json!({"volumes": [{"mountPath": "/a", "volumeClaimName": "a"}, {"mountPath": "/a", "volumeClaimName": "b"}]}),
            ),
            "two volumes",
        ),
        (policies(json!([{"exitCode": 0, "action": "RestartJob"}])), "cannot be 0"),
        (policies(json!([{"action": "RestartJob"}])), "either events or an exitCode"),
        (
            policies(json!([{"event": "PodFailed", "exitCode": 1, "action": "RestartJob"}])),
            "either events or an exitCode",
        ),
        (policies(json!([{"event": "OutOfSync", "action": "RestartJob"}])), "not a valid policy event"),
        (policies(json!([{"exitCode": 1, "action": "SyncJob"}])), "not a valid policy action"),
        (policies(json!([{"events": ["*", "PodFailed"], "action": "AbortJob"}])), "cannot be combined"),
        (
            policies(json!([{"exitCode": 1, "action": "AbortJob"}, {"exitCode": 1, "action": "AbortJob"}])),
            "more than one",
        ),
        (policies(json!([{"event": "PodPending", "action": "AbortJob", "timeout": "soon"}])), "expected a duration"),
        (plugin("horovod", &[]), "is not a supported plugin"),
        (plugin("tensorflow", &["--port=http"]), "1 to 65535"),
        (plugin("pytorch", &["--port", "70000"]), "1 to 65535"),
        (plugin("mpi", &[]), "no master task"),
        (plugin("ray", &[]), "no head task"),
    ] {
        let made = made(spec.clone());
        let state = &made.status["state"];
        assert!(state["message"].as_str().unwrap_or_default().contains(cause), "{spec}: {state}");
        assert_eq!((&state["phase"], &state["reason"]), (&json!("Pending"), &json!("InvalidSpec")));
        assert!(made.pods.is_empty() && made.auxiliary_objects.is_empty() && made.warnings.len() == 1);
    }
}
