//! Manifests as their authors wrote them: berth's own, or Volcano's where upstream is under test.

use anyhow::Result;
use berth_testbed::{manifests, upstream, wait_until, workspace};
use serde_json::json;

use super::*;

#[test]
fn examples_get_their_pods_and_objects_and_bad_ones_are_refused_with_the_cause() -> Result<()> {
    let (scope, _replica) = started("job-manifests")?;
    let create = |mut job: Value| {
        job["metadata"]["namespace"] = json!(scope.name);
        // Posted without strict validation, since one example has a field that pods do not.
        let stored =
            scope.admin.post(&format!("/apis/batch.volcano.sh/v1alpha1/namespaces/{}/jobs", scope.name), &job)?;
        Ok::<_, anyhow::Error>(Run {
            admin: scope.admin.clone(),
            namespace: scope.name.into(),
            job: scope.admin.handle(&stored),
        })
    };
    let read = |path: std::path::PathBuf| manifests(&path).map(|mut all| all.remove(0));
    let own = with(read(workspace().join("deploy/examples/volcano/job.yaml"))?, json!({"metadata": {"labels": null}}));
    let twice = json!({"tasks": [task("a", 1), task("a", 1)]});
    let (mut good, mut bad) = (vec![own], vec![(volcano_job("", "twice", twice), "two tasks are named a")]);
    if let Some(root) = upstream() {
        good =
            std::fs::read_dir(root.join("manifests/volcano"))?.map(|file| read(file?.path())).collect::<Result<_>>()?;
        assert_eq!(good.len(), 8);
        for (name, cause) in [
            ("duplicatedPolicyEvent", "has more than one policy"),
            ("duplicatedTaskName", "two tasks are named task-1"),
            ("minAvailable", "minAvailable 5 is more than its"),
        ] {
            bad.push((read(root.join(format!("manifests/volcano-invalid/{name}-webhook-deny.yaml")))?, cause));
        }
    }
    for job in good {
        let run = create(job.clone())?;
        let replicas: u64 =
            job["spec"]["tasks"].as_array().into_iter().flatten().filter_map(|task| task["replicas"].as_u64()).sum();
        wait_until(&format!("the pods of {}", run.job.name()), || Ok(run.pods()?.len() as u64 == replicas))?;
        assert!(run.pods()?.iter().all(|pod| pod["spec"]["schedulerName"] == "default-scheduler"));
        let has = |plugins: &[&str]| plugins.iter().any(|name| !job["spec"]["plugins"][name].is_null());
        for (api_version, kind, suffix, is_expected) in [
            ("v1", "Service", "", has(&["svc", "ray", "pytorch"])),
            ("v1", "ConfigMap", "-svc", has(&["svc", "ray", "pytorch"])),
            ("networking.k8s.io/v1", "NetworkPolicy", "", has(&["svc", "ray", "pytorch"])),
            ("v1", "Secret", "-ssh", has(&["ssh"])),
            ("v1", "Service", "-head-svc", has(&["ray"])),
        ] {
            assert_eq!(
                run.object(api_version, kind, suffix).find()?.is_some(),
                is_expected,
                "{kind} of {}",
                run.job.name()
            );
        }
    }
    for (job, cause) in bad {
        let run = create(job)?;
        let message = run.await_reason("InvalidSpec")?;
        assert!(message.contains(cause) && run.pods()?.is_empty(), "{message}");
        run.job.delete()?;
    }
    Ok(())
}
