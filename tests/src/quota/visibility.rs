//! The visibility API and the tenant API behind the real aggregator.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_testbed::aggregation::{port_of, route_to, set_endpoint};
use berth_testbed::objects::{self, is_true, named, with, with_spec};
use berth_testbed::{ClientCertificate, Cluster, Handle, Release, Replica, wait_for, wait_until};
use serde_json::{Value, json};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{Team, assert_refused, await_reason, await_true, with_webhook};
use crate::plugin::tenant::a_tenant_sees_its_own_work_and_nothing_of_others;

const SYSTEM: &str = "berth-system";
const NAME: &str = "berth-system-quota";
const GROUP: &str = "visibility.kueue.x-k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const OF_CLUSTER_QUEUE: &str = "/apis/visibility.kueue.x-k8s.io/v1beta2/clusterqueues/seen/pendingworkloads";
const OF_LOCAL_QUEUE: &str =
    "/apis/visibility.kueue.x-k8s.io/v1beta1/namespaces/seen/localqueues/main/pendingworkloads";

fn api_service(version: &str, group: &str) -> Value {
    named("apiregistration.k8s.io/v1", "APIService", "", &format!("{version}.{group}"))
}

/// A caller that goes to a replica's port itself, and not through the API server.
struct DirectCaller {
    port: u16,
    authorities: Vec<u8>,
}

impl DirectCaller {
    /// The status code of a request for a LocalQueue's Workloads, with these header lines.
    fn status(&self, certificate: Option<&ClientCertificate>, headers: &str) -> Result<u16> {
        self.status_of(OF_LOCAL_QUEUE, certificate, headers)
    }

    fn status_of(&self, path: &str, certificate: Option<&ClientCertificate>, headers: &str) -> Result<u16> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&self.authorities).flatten());
        #[expect(deprecated, reason = "ring is what the server has")]
        let builder = ClientConfig::builder_with_provider(ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let config = match certificate {
            Some(own) => builder.with_client_auth_cert(
                vec![CertificateDer::from_pem_slice(own.certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(own.key.as_bytes())?,
            )?,
            None => builder.with_no_client_auth(),
        };
        let connection = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into()?)?;
        let mut stream = StreamOwned::new(connection, TcpStream::connect(("127.0.0.1", self.port))?);
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n").as_bytes())?;
        let mut start = [0; 12];
        stream.read_exact(&mut start)?;
        Ok(std::str::from_utf8(&start[9..])?.parse()?)
    }
}

#[test]
fn the_api_is_served_by_any_replica_and_registered_only_while_it_is_served() -> Result<()> {
    let cluster = Cluster::start("visibility")?;
    let admin = &cluster.admin;
    let (release, mut leader) = with_webhook(&cluster, &["quota.ledgerInterval=1s", "aggregateRoles=true"])?;
    wait_until("the first replica to lead", || leader.leads())?;
    let mut standby = release.start("berth-quota", &[])?;
    let team = Team::on(&cluster, "seen", "1", json!({}))?;
    for (name, priority) in [("low", 0), ("high", 5)] {
        let workload = with(objects::workload(team.name, name, "2"), json!({"spec": {"priority": priority}}));
        await_reason(&admin.create(&workload)?, "")?;
    }

    // A pod is ready, but the API server cannot reach it, since there is no Service yet.
    let services = [("v1beta2", GROUP), ("v1beta1", GROUP), ("v1alpha1", "tenant.berth.dev")]
        .map(|(version, group)| admin.handle(&api_service(version, group)));
    set_endpoint(&cluster, "visibility", true)?;
    leader.wait_request("a refused registration", |it| it.resource == "apiservices" && it.is_write())?;
    assert_eq!(services[0].find()?, None);

    let port = port_of(&mut standby)?;
    let authorities = STANDARD.decode(route_to(&cluster, port)?)?;
    await_available(&services)?;
    wait_until("discovery", || {
        // The second command fails while the discovery of any group does.
        Ok(cluster.run("kubectl", &["api-versions"])?.matches(GROUP).count() == 2
            && cluster.run("kubectl", &["api-resources"]).is_ok())
    })?;
    let doomed = admin.create(&objects::namespace("doomed"))?;
    doomed.delete()?;

    let reads =
        || anyhow::Ok(standby.requests()?.iter().filter(|it| it.resource == "workloads" && it.verb != "watch").count());
    let reads_before = reads()?;
    answers_through_the_api_server(&cluster)?;
    assert_eq!(reads()?, reads_before, "it answers from the records that it has anyway");
    cluster.run("kubectl", &["get", "workloads", "--field-selector=status.admission.clusterQueue=seen"])?;
    let caller = DirectCaller { port, authorities };
    believes_only_tokens_and_the_front_proxy(&cluster, &caller)?;
    a_tenant_sees_its_own_work_and_nothing_of_others(&cluster)?;
    a_standby_watches_nodes_once_a_tenant_asks(&cluster, &standby)?;
    doomed.wait_gone()?;

    // The last pod stops, and then only a pod of 0.1.0 is ready.
    for (port, is_ready) in [("visibility", false), ("webhook", true)] {
        set_endpoint(&cluster, port, is_ready)?;
        services.iter().try_for_each(Handle::wait_gone)?;
        set_endpoint(&cluster, "visibility", true)?;
        await_available(&services)?;
    }

    // Kueue starts and registers one version. That one is still Kueue's after it has stopped.
    let held = json!({"spec": {"holderIdentity": "kueue-0", "leaseDurationSeconds": 3600}});
    let lease = admin.create(&with(objects::lease("default", "c1f6bfd2.kueue.x-k8s.io"), held))?;
    services.iter().try_for_each(Handle::wait_gone)?;
    let spec = json!({
        "group": GROUP, "version": "v1beta2", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"namespace": "default", "name": "absent"},
    });
    let kueues = admin.create_and_read(&with(api_service("v1beta2", GROUP), json!({"spec": spec})))?;
    lease.delete()?;
    await_available(&services[1..])?;

    a_replica_that_cannot_see_says_so(&release, caller.authorities)?;

    // An uninstall, in which no replica has the time to do anything.
    leader.process.kill()?;
    standby.process.kill()?;
    for (owner, service) in [("tenant", &services[2]), ("visibility", &services[1])] {
        service.get()?;
        admin.handle(&named(RBAC, "ClusterRole", "", &format!("{NAME}-{owner}"))).delete()?;
        service.wait_gone()?;
    }
    assert_eq!(services[0].get()?["spec"], kueues["spec"]);
    Ok(())
}

fn await_available(services: &[Handle]) -> Result<()> {
    services.iter().try_for_each(|it| it.wait("Available", |it| is_true(it, "Available")).map(drop))
}

/// Also makes the ServiceAccount `tenant`, which may see its LocalQueue.
fn answers_through_the_api_server(cluster: &Cluster) -> Result<()> {
    let admin = &cluster.admin;
    admin.create(&named("v1", "ServiceAccount", "seen", "tenant"))?;
    let binding = json!({
        "roleRef": {"kind": "ClusterRole", "name": format!("{SYSTEM}-pending-workloads-lq-viewer")},
        "subjects": [{"kind": "ServiceAccount", "namespace": "seen", "name": "tenant"}, {"kind": "Group", "name": "g149"}],
    });
    admin.create(&with(named(RBAC, "RoleBinding", "seen", "tenant"), binding))?;
    let get = |path: &str, flags: &[&str]| -> Result<Value> {
        Ok(serde_json::from_str(&cluster.run("kubectl", &[&["get", "--raw", path], flags].concat())?)?)
    };

    // Each group is a header, and only the last has the right.
    let mut flags: Vec<_> = (0..150).map(|index| format!("--as-group=g{index}")).collect();
    flags.push("--as=someone".into());
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    let summary = wait_for("the tenant's answer", || {
        Ok(get(&format!("{OF_LOCAL_QUEUE}?offset=1"), &flags).ok().filter(|it| it["items"] != json!([])))
    })?;
    let created = admin.handle(&objects::workload("seen", "low", "2")).get()?["metadata"]["creationTimestamp"].take();
    let item = json!({
        "metadata": {"name": "low", "namespace": "seen", "creationTimestamp": created},
        "priority": 0, "localQueueName": "main", "positionInClusterQueue": 1, "positionInLocalQueue": 1,
    });
    let kind = "PendingWorkloadsSummary";
    assert_eq!(
        summary,
        json!({"kind": kind, "apiVersion": format!("{GROUP}/v1beta1"), "metadata": {}, "items": [item]})
    );

    assert_eq!(get(OF_CLUSTER_QUEUE, &[])?["items"][0]["metadata"]["name"], "high");
    assert_refused(get(OF_CLUSTER_QUEUE, &flags), "(Forbidden)");
    assert_refused(get(&format!("{OF_CLUSTER_QUEUE}?limit=few"), &[]), "(BadRequest): limit must be");
    assert_refused(get(&OF_CLUSTER_QUEUE.replace("seen", "absent"), &[]), "(NotFound): clusterqueue.visibility");
    assert_refused(get(&OF_CLUSTER_QUEUE.replace("clusterqueues", "localqueues"), &[]), "(NotFound)");
    assert_refused(cluster.run("kubectl", &["delete", "--raw", OF_CLUSTER_QUEUE]), "(MethodNotAllowed)");
    Ok(())
}

fn a_standby_watches_nodes_once_a_tenant_asks(cluster: &Cluster, standby: &Replica) -> Result<()> {
    let admin = &cluster.admin;
    let team = Team::on(cluster, "placed", "1", json!({}))?;
    admin.create(&with_spec(objects::KUEUE, "Topology", "", "pools", json!({"levels": [{"nodeLabel": "pool"}]})))?;
    admin.create(&objects::flavor("pooled", json!({"nodeLabels": {"pool": "reserved"}, "topologyName": "pools"})))?;
    let has_read_nodes = || anyhow::Ok(standby.requests()?.iter().any(|it| it.resource == "nodes"));
    team.queue.patch(json!({"spec": objects::cluster_queue(team.name, &[("pooled", "1")])["spec"]}))?;
    await_true(&team.workload("first", "10m")?, "Admitted")?;
    assert!(!has_read_nodes()?);
    let question = cluster.scratch().join("question.json");
    std::fs::write(&question, json!({"workloads": [objects::workload(team.name, "second", "10m")]}).to_string())?;
    let path = "/apis/tenant.berth.dev/v1alpha1/namespaces/placed/admissionplans";
    wait_until("a plan with a placement", || {
        let answer = cluster.run("kubectl", &["create", "--raw", path, "-f", &question.to_string_lossy()])?;
        Ok(serde_json::from_str::<Value>(&answer)?["verdicts"][0]["placements"][0]["within"][0]["value"] == "reserved")
    })?;
    wait_until("the standby's list of nodes", has_read_nodes)
}

fn believes_only_tokens_and_the_front_proxy(cluster: &Cluster, caller: &DirectCaller) -> Result<()> {
    let (tenant, stranger) = (cluster.account_token("seen", "tenant")?, cluster.account_token("default", "default")?);
    for (token, expected) in [(tenant.as_str(), 200), (stranger.as_str(), 403), ("wrong", 401)] {
        assert_eq!(caller.status(None, &format!("Authorization: Bearer {token}"))?, expected);
    }
    let as_tenant = "X-Remote-User: system:serviceaccount:seen:tenant";
    let (successor, other) = (ClientCertificate::issue("front-proxy-client")?, ClientCertificate::issue("other")?);
    assert_eq!([caller.status(None, as_tenant)?, caller.status(Some(&successor), as_tenant)?], [401, 401]);

    let settings = cluster.admin.handle(&named("v1", "ConfigMap", "kube-system", "extension-apiserver-authentication"));
    let key = "requestheader-client-ca-file";
    let present = settings.get()?["data"][key].as_str().context("there is no authority")?.to_owned();
    settings.patch(json!({"data": {key: format!("{present}{}{}", successor.authority, other.authority)}}))?;
    wait_until("the new authority", || Ok(caller.status(Some(&successor), as_tenant)? == 200))?;
    assert_eq!(caller.status(Some(&other), as_tenant)?, 401, "its name is not among those allowed");
    assert_eq!(caller.status(Some(&successor), "X-Remote-User: stranger")?, 403);
    // The API server asks for these under this name and with no group, and logs an error for as long as that fails.
    for path in ["/openapi/v2", "/openapi/v3"] {
        assert_eq!(caller.status_of(path, Some(&successor), "X-Remote-User: system:aggregator")?, 200, "{path}");
    }
    settings.patch(json!({"data": {key: present}}))?;
    wait_until("the authority to go", || Ok(caller.status(Some(&successor), as_tenant)? == 401))
}

/// Starts a replica that may not list LimitRanges, and so has no complete view.
fn a_replica_that_cannot_see_says_so(release: &Release, authorities: Vec<u8>) -> Result<()> {
    let cluster = release.cluster;
    let role = cluster.admin.handle(&named(RBAC, "ClusterRole", "", NAME));
    let rules: Value = serde_json::from_str(&role.get()?["rules"].to_string().replace("limitranges", "nothing"))?;
    role.patch(json!({"rules": rules}))?;
    let account = format!("--as=system:serviceaccount:{SYSTEM}:{NAME}");
    wait_until("the right to go", || {
        Ok(cluster.run("kubectl", &[&account, "auth", "can-i", "list", "limitranges"]).is_err())
    })?;
    let mut replica = release.start("berth-quota", &[])?;
    let caller = DirectCaller { port: port_of(&mut replica)?, authorities };
    assert_eq!(
        caller.status(None, &format!("Authorization: Bearer {}", cluster.account_token("seen", "tenant")?))?,
        503
    );
    Ok(())
}
