use crate::*;

pub(crate) fn env<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let variables = pod["spec"]["containers"][0]["env"].as_array().unwrap();
    variables.iter().find(|it| it["name"] == name).map_or(&Value::Null, |it| &it["value"])
}

fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| &item[field]).collect()
}

#[test]
fn a_pod_has_exactly_these_marks() {
    let metadata =
        json!({"name": "dropped", "finalizers": ["dropped"], "labels": {"own": "1", "volcano.sh/task-index": "9"}});
    let container = json!({"name": "main", "image": "trainer:1", "resources": {"limits": {"cpu": "2"}}});
    let template = json!({"metadata": metadata, "spec": {"hostNetwork": true, "containers": [container]}});
    let unnamed = json!({"replicas": 4, "template": template, "topologyPolicy": "restricted", "partitionPolicy": {"totalPartitions": 2, "partitionSize": 2}});
    let annotations = json!({"volcano.sh/revocable-zone": "z", "volcano.sh/jdb-min-available": "1", "volcano.sh/jdb-max-unavailable": "2", "other": "x"});
    let spec = json!({"tasks": [unnamed], "priorityClassName": "high", "schedulerName": "volcano"});
    let job = with(
        job(spec),
        json!({"metadata": {"labels": {"volcano.sh/preemptable": "true", "other": "x"}, "annotations": annotations}}),
    );
    let both = json!({"volcano.sh/job-name": "run", "volcano.sh/task-spec": "default0", "volcano.sh/task-index": "3", "volcano.sh/queue-name": "default"});
    let labels = json!({"own": "1", "volcano.sh/job-namespace": "team", "volcano.sh/partition-id": "1", "volcano.sh/preemptable": "true"});
    let annotations = json!({
        "scheduling.k8s.io/group-name": "run-u1", "volcano.sh/job-version": "0", "volcano.sh/job-retry-count": "0",
        "volcano.sh/template-uid": "run-default0", "volcano.sh/numa-topology-policy": "restricted",
        "volcano.sh/revocable-zone": "z", "volcano.sh/jdb-min-available": "1", "berth.dev/made-by": "berth-job",
    });
    let owner = json!({"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "run", "uid": "u1", "controller": true, "blockOwnerDeletion": true});
    let expected = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "run-default0-3", "namespace": "team", "finalizers": ["berth.dev/job-tracking"], "ownerReferences": [owner],
            "labels": with(both.clone(), labels), "annotations": with(both, annotations),
        },
        "spec": {"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet", "priorityClassName": "high", "containers": [container]},
    });
    assert_eq!(made_by(engine(Scheduler::Default), &job).pods[3], expected);
    assert_eq!(made(json!({"tasks": [task("w", 1)], "schedulerName": "own"})).pods[0]["spec"]["schedulerName"], "own");
}

#[test]
fn plugins_come_in_a_fixed_order_and_bring_others_along() {
    let master = with_pod_spec(task("master", 1), json!({"initContainers": [{"name": "init", "image": "a"}]}));
    let made = made(
        json!({"tasks": [master, task("gpu-worker", 2)], "plugins": {"mpi": ["--worker", "gpu-worker"], "env": null}}),
    );
    let master = &made.pods[0]["spec"];
    for container in [&master["containers"][0], &master["initContainers"][0]] {
        let expected = [
            "VK_TASK_INDEX",
            "VC_TASK_INDEX",
            "VC_MASTER_HOSTS",
            "VC_MASTER_NUM",
            "VC_GPU_WORKER_HOSTS",
            "VC_GPU_WORKER_NUM",
            "MPI_HOST",
        ];
        assert_eq!(each(&container["env"], "name"), expected);
        assert_eq!(each(&container["volumeMounts"], "mountPath"), ["/etc/volcano", "/root/.ssh"]);
        assert_eq!(container["ports"], json!([{"name": "mpijob-port", "containerPort": 22}]));
    }
    assert_eq!(env(&made.pods[0], "MPI_HOST"), "run-gpu-worker-0.run,run-gpu-worker-1.run");
    assert_eq!([&master["hostname"], &master["subdomain"]], ["run-master-0", "run"]);
    assert_eq!(master["volumes"][1]["projected"]["defaultMode"], 0o600);
    assert_eq!(each(&json!(made.auxiliary_objects), "kind"), ["ConfigMap", "Service", "NetworkPolicy"]);
    let sources = &master["volumes"][1]["projected"]["sources"];
    let (keys, hosts) = (&sources[0]["secret"], &sources[1]["configMap"]);
    assert_eq!([&keys["name"], &hosts["name"]], ["run-ssh", "run-ssh-hosts"]);
    assert_eq!(each(&keys["items"], "path"), [".ssh/id_rsa", ".ssh/id_rsa.pub", ".ssh/authorized_keys"]);
    assert_eq!(hosts["items"], json!([{"key": "config", "path": ".ssh/config"}]));
    assert_eq!(made.auxiliary_objects[0]["data"]["gpu_worker.host"], "run-gpu-worker-0.run\nrun-gpu-worker-1.run");
}

#[test]
fn svc_and_ssh_follow_their_flags_and_a_fixed_hostname() {
    let fixed = with_pod_spec(task("w", 3), json!({"hostname": "one", "subdomain": "net"}));
    let ssh = ["-ssh-key-file-path", "/home/me/.ssh", "--ssh-private-key=a", "--ssh-public-key=b"];
    let made = made(
        json!({"tasks": [fixed], "plugins": {"svc": ["--disable-network-policy", "--publish-not-ready-addresses=1"], "ssh": ssh}}),
    );
    let [hosts, service] = &made.auxiliary_objects[..] else { unreachable!() };
    assert_eq!(hosts["data"], json!({"w.host": "one.net", "VC_W_HOSTS": "one.net", "VC_W_NUM": "1"}));
    assert_eq!(
        [&service["spec"]["clusterIP"], &service["spec"]["publishNotReadyAddresses"]],
        [&json!("None"), &json!(true)]
    );
    let mut secret = json!({});
    made.ssh_secret.unwrap().given_keys.unwrap().add_to(&mut secret);
    assert_eq!([&secret["data"]["id_rsa"], &secret["data"]["authorized_keys"]], ["YQ==", "Yg=="]);
    assert_eq!(made.pods[0]["spec"]["volumes"][1]["projected"]["defaultMode"], 0o644);
}

#[test]
fn pytorch_ranks_are_unique_with_two_masters() {
    let made = made(
        json!({"tasks": [task("master", 2), task("worker", 2), task("monitor", 1)], "plugins": {"pytorch": ["--wait-master-enabled"]}}),
    );
    assert_eq!(
        Value::from_iter(made.pods.iter().map(|pod| env(pod, "RANK").clone())),
        json!(["0", "1", "2", "3", null])
    );
    assert_eq!(
        ["MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE"].map(|name| env(&made.pods[3], name)),
        ["run-master-0.run", "23456", "4"]
    );
    assert_eq!(
        made.pods.iter().map(|pod| pod["spec"]["initContainers"][0]["name"] == "wait-for-master").collect::<Vec<_>>(),
        [false, false, true, true, false]
    );
}

#[test]
fn hcclrank_takes_the_templates_annotation_then_the_variable_and_then_counts_masters_first() {
    let ranks = |tasks: Value, plugins: Value| -> Value {
        let pods = made(json!({"tasks": tasks, "plugins": plugins})).pods;
        pods.iter().map(|pod| pod["metadata"]["annotations"]["hccl/rankIndex"].clone()).collect()
    };
    let plain = json!({"hcclrank": []});
    let three = json!([task("worker", 2), task("master", 2), task("monitor", 1)]);
    assert_eq!(ranks(three.clone(), plain.clone()), json!(["2", "3", "0", "1", null]));
    assert_eq!(ranks(three.clone(), json!({"hcclrank": ["--master=monitor"]})), json!(["1", "2", null, null, "0"]));
    assert_eq!(
        ranks(three, json!({"hcclrank": [], "pytorch": ["--worker=monitor"]})),
        json!(["2", "3", "0", "1", "2"])
    );
    assert_eq!(ranks(json!([task("worker", 2)]), plain.clone()), json!(["0", "1"]));

    let with_rank = |name, rank: &str| {
        let container = json!({"name": "a", "image": "a", "env": [{"name": "RANK", "value": rank}]});
        with_pod_spec(task(name, 1), json!({"containers": [container]}))
    };
    let annotated = json!({"template": {"metadata": {"annotations": {"hccl/rankIndex": "9"}}}});
    let tasks = json!([with(with_rank("master", "7"), annotated), with_rank("other", "7"), with_rank("worker", "")]);
    assert_eq!(ranks(tasks, plain), json!(["9", "7", "1"]));
}

#[test]
fn tensorflow_describes_the_cluster_unless_there_is_one_pod() {
    let config = |tasks: Value| {
        let made = made(json!({"tasks": tasks, "plugins": {"tensorflow": ["--ps=server", "--port=1"]}}));
        serde_json::from_str::<Value>(env(made.pods.last().unwrap(), "TF_CONFIG").as_str().unwrap_or("null")).unwrap()
    };
    let cluster = json!({"worker": ["run-worker-0.run:1"], "ps": ["run-server-0.run:1", "run-server-1.run:1"]});
    assert_eq!(
        config(json!([task("worker", 1), task("chief", 0), task("server", 2)])),
        json!({"cluster": cluster, "task": {"type": "ps", "index": 1}})
    );
    assert_eq!(config(json!([task("worker", 1)])), Value::Null);
}

#[test]
fn ray_starts_a_head_and_workers() {
    let made = made(
        json!({"tasks": [task("head", 1), task("worker", 1)], "plugins": {"ray": ["--headContainer=main", "--workerContainer=main"]}}),
    );
    let [head, worker] = [0, 1].map(|index| &made.pods[index]["spec"]["containers"][0]);
    assert_eq!(
        head["command"][2],
        "ray start --head --block --dashboard-host=0.0.0.0 --port=6379 --dashboard-port=8265 --ray-client-server-port=10001"
    );
    assert_eq!(worker["command"], json!(["sh", "-c", "ray start --block --address=run-head-0.run:6379"]));
    let service = made.auxiliary_objects.last().unwrap();
    assert_eq!(
        (&service["metadata"]["name"], each(&service["spec"]["ports"], "targetPort")),
        (&json!("run-head-svc"), each(&head["ports"], "name"))
    );
}

#[test]
fn min_resources_go_by_task_priority() {
    let group = |min_available: u32| {
        let mut engine = engine(Scheduler::Volcano);
        engine.receive(Input::Queue(
            serde_json::from_value(json!({"metadata": {"name": "default"}, "status": {"state": "Open"}})).unwrap(),
        ));
        engine.receive(Input::PriorityClass(
            serde_json::from_value(json!({"metadata": {"name": "high"}, "value": 5})).unwrap(),
        ));
        let sized = |name, cpu: &str, class: &str| {
            let spec = json!({"priorityClassName": class, "containers": [{"name": "a", "image": "a", "resources": {"limits": {"cpu": cpu}}}]});
            with(
                with_pod_spec(task(name, 4), spec),
                json!({"partitionPolicy": {"totalPartitions": 2, "partitionSize": 2, "minPartitions": 1}}),
            )
        };
        made_by(
            engine,
            &job(json!({"minAvailable": min_available, "tasks": [sized("low", "1", ""), sized("high", "10", "high")]})),
        )
        .group["spec"]
            .take()
    };
    assert_eq!([3, 4, 5, 7].map(|least| group(least)["minResources"]["requests.cpu"].take()), ["30", "22", "32", "43"]);
    let policy = json!({
        "name": "low", "subGroupSize": 2, "minSubGroups": 1,
        "labelSelector": {"matchLabels": {"volcano.sh/task-spec": "low"}}, "matchLabelKeys": ["volcano.sh/partition-id"],
    });
    assert_eq!([&group(0)["minMember"], &group(0)["subGroupPolicy"][0]], [&json!(4), &policy]);
}
