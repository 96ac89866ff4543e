//! A way from the API server to berth-quota's aggregated APIs, for the release in `berth-system`. The Service is an
//! ExternalName for loopback, and the caller plays the controller of its EndpointSlices.

use anyhow::{Context, Result};
use serde_json::json;

use crate::objects::{named, with, with_spec};
use crate::{Cluster, Replica, wait_until};

const SYSTEM: &str = "berth-system";
const NAME: &str = "berth-system-quota";

/// The port on which a replica serves those APIs.
pub fn port_of(replica: &mut Replica) -> Result<u16> {
    Ok(replica.process.await_logged("aggregated_api")?.rsplit_once(':').context("it has no port")?.1.parse()?)
}

/// Gives the Service one pod, which has a port of this name. Nothing calls its address.
pub fn set_endpoint(cluster: &Cluster, port: &str, is_ready: bool) -> Result<()> {
    let fields = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": NAME}},
        "addressType": "IPv4",
        "ports": [{"name": port, "port": 8082}],
        "endpoints": [{"addresses": ["192.0.2.1"], "conditions": {"ready": is_ready}}],
    });
    cluster.admin.apply("test", &with(named("discovery.k8s.io/v1", "EndpointSlice", SYSTEM, NAME), fields)).map(drop)
}

/// Makes the Service, and leads it to a port. Returns the authorities of the replicas' certificate, in base64.
pub fn route_to(cluster: &Cluster, port: u16) -> Result<String> {
    let admin = &cluster.admin;
    admin.create(&with_spec(
        "v1",
        "Service",
        SYSTEM,
        NAME,
        json!({"type": "ExternalName", "externalName": "localhost"}),
    ))?;
    let configuration =
        admin.handle(&named("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", NAME));
    let mut webhooks = configuration.get()?["webhooks"].take();
    let mut all = webhooks.as_array_mut().into_iter().flatten();
    let probe = all.find(|it| it["name"] == "visibility.quota.berth.dev").context("the chart has no such webhook")?;
    probe["clientConfig"]["service"]["port"] = json!(port);
    let authorities = probe["clientConfig"]["caBundle"].as_str().unwrap_or_default().to_owned();
    configuration.patch(json!({"webhooks": webhooks}))?;
    Ok(authorities)
}

/// Has one replica serve the visibility API and the tenant API, and waits until they answer.
pub fn serve_from(cluster: &Cluster, replica: &mut Replica) -> Result<()> {
    route_to(cluster, port_of(replica)?)?;
    set_endpoint(cluster, "visibility", true)?;
    wait_until("the tenant API", || {
        Ok(cluster.run("kubectl", &["get", "--raw", "/apis/tenant.berth.dev/v1alpha1"]).is_ok())
    })
}
