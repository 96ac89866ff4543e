use serde_json::{Value, json};

const OLD: &str = "kueue.x-k8s.io/v1beta1";
const NEW: &str = "kueue.x-k8s.io/v1beta2";

fn object(api_version: &str, kind: &str, spec: Value, status: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, "spec": spec, "status": status})
}

fn convert(object: &Value, to: &str) -> Value {
    super::convert(object.clone(), to).unwrap()
}

#[test]
fn renamed_fields_go_both_ways_with_no_annotation() {
    let placed = |placement: Value| json!({"podSetAssignments": [{"name": "main", "topologyAssignment": placement}]});
    let domains = json!([{"values": ["r1", "n1"], "count": 2}, {"values": ["r1", "n2"], "count": 3}]);
    let levels = json!([{"universal": "r1"}, {"individual": {"roots": ["n1", "n2"]}}]);
    let slices = json!([{"domainCount": 2, "podCounts": {"individual": [2, 3]}, "valuesPerLevel": levels}]);
    for (kind, old, new) in [
        (
            "Workload",
            [
                json!({"priorityClassName": "high", "priorityClassSource": "scheduling.k8s.io/priorityclass", "x": 1}),
                json!({"accumulatedPastExexcutionTimeSeconds": 7, "admission": placed(json!({"domains": domains}))}),
            ],
            [
                json!({"priorityClassRef": {"group": "scheduling.k8s.io", "kind": "PriorityClass", "name": "high"}, "x": 1}),
                json!({"accumulatedPastExecutionTimeSeconds": 7, "admission": placed(json!({"slices": slices}))}),
            ],
        ),
        (
            "MultiKueueCluster",
            [json!({"kubeConfig": {"location": "east"}}), json!({})],
            [json!({"clusterSource": {"kubeConfig": {"location": "east"}}}), json!({})],
        ),
        ("ClusterQueue", [json!({"cohort": "all"}), json!({})], [json!({"cohortName": "all"}), json!({})]),
        ("LocalQueue", [json!({}), json!({"flavorUsage": [1]})], [json!({}), json!({"flavorsUsage": [1]})]),
    ] {
        let ([old_spec, old_status], [new_spec, new_status]) = (old, new);
        let (old, new) = (object(OLD, kind, old_spec, old_status), object(NEW, kind, new_spec, new_status));
        assert_eq!(convert(&old, NEW), new);
        assert_eq!(convert(&new, OLD), old);
    }
}

#[test]
fn what_only_one_version_can_say_comes_back() {
    let layers = json!({"podsetSliceRequiredTopologyConstraints": [{"topology": "rack", "size": 2}]});
    let shares = json!({"weightedShare": 1, "admissionFairSharingStatus": {"consumedResources": {}}});
    for (kind, [from, to], spec, status) in [
        ("Workload", [OLD, NEW], json!({"priorityClassName": "without-source"}), json!({})),
        (
            "Workload",
            [NEW, OLD],
            json!({"preemptionGates": [{"name": "g"}]}),
            json!({"preemptionGates": [{"name": "g"}]}),
        ),
        (
            "Workload",
            [NEW, OLD],
            json!({"podSets": [{"name": "a"}, {"name": "b", "topologyRequest": layers}]}),
            json!({}),
        ),
        ("ClusterQueue", [NEW, OLD], json!({"concurrentAdmissionPolicy": {"migration": {}}}), json!({})),
        ("ClusterQueue", [OLD, NEW], json!({}), json!({"pendingWorkloadsStatus": {}, "fairSharing": shares})),
        ("Cohort", [OLD, NEW], json!({}), json!({"fairSharing": shares})),
        ("LocalQueue", [OLD, NEW], json!({}), json!({"flavors": [{"name": "spot"}]})),
    ] {
        let original = object(from, kind, spec, status);
        let converted = convert(&original, to);
        assert_ne!([&converted["spec"], &converted["status"]], [&original["spec"], &original["status"]]);
        assert_eq!(convert(&converted, from), original);
    }
}

/// The annotation is a stored format, so later releases must be able to read exactly this text.
#[test]
fn older_wording_is_kept_until_its_field_is_edited() {
    let kept = r#"{"spec/admissionChecks":["budget"],"spec/admissionChecksStrategy":null,"spec/flavorFungibility/whenCanBorrow":"Borrow"}"#;
    let spec = json!({"admissionChecks": ["budget"], "flavorFungibility": {"whenCanBorrow": "Borrow"}});
    let old = object(OLD, "ClusterQueue", spec, json!({}));
    let mut new = convert(&old, NEW);
    assert_eq!(new["metadata"]["annotations"], json!({"berth.dev/v1beta1-fields": kept}));
    assert_eq!(new["spec"]["admissionChecksStrategy"], json!({"admissionChecks": [{"name": "budget"}]}));
    assert_eq!(new["spec"]["flavorFungibility"]["whenCanBorrow"], "MayStopSearch");
    assert_eq!(convert(&new, OLD), old);

    let strategy = json!({"admissionChecks": [{"name": "other"}]});
    new["spec"]["admissionChecksStrategy"] = strategy.clone();
    let edited = json!({"admissionChecksStrategy": strategy, "flavorFungibility": {"whenCanBorrow": "Borrow"}});
    assert_eq!(convert(&new, OLD)["spec"], edited);
}

#[test]
fn slices_with_a_prefix_and_suffix_are_spelled_out() {
    let level = json!({"individual": {"prefix": "node-", "roots": ["1", "2"], "suffix": ".lan"}});
    let slices = json!([{"domainCount": 2_000_000_000, "podCounts": {"universal": 4}, "valuesPerLevel": [level]}]);
    let status = json!({"admission": {"podSetAssignments": [{"topologyAssignment": {"slices": slices}}]}});
    let old = convert(&object(NEW, "Workload", json!({}), status), OLD);
    assert_eq!(
        old["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"]["domains"],
        json!([{"values": ["node-1.lan"], "count": 4}, {"values": ["node-2.lan"], "count": 4}])
    );
}

#[test]
fn odd_input_is_passed_on_or_named() {
    for odd in [json!(null), json!(3), json!([]), json!({"podSets": [7, {"name": "a/b"}], "priorityClassRef": []})] {
        let mut workload = object(NEW, "Workload", odd.clone(), odd);
        workload["metadata"]["annotations"] = json!({"berth.dev/v1beta1-fields": "not JSON", "own": "kept"});
        assert_eq!(convert(&workload, OLD)["metadata"]["annotations"], json!({"own": "kept"}));
    }
    assert!(super::convert(json!([]), OLD).unwrap_err().contains("not a version"));
    assert!(super::convert(object(NEW, "Pod", json!({}), json!({})), OLD).unwrap_err().contains("\"Pod\""));
}
