//! `kubectl berth dashboard`, a page on loopback that shows what the other commands show, and keeps it current.

mod answers;
mod files;
mod guard;
mod server;
mod topics;
mod work;

use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use berth_api::Name;
use berth_api::batch::JOB;
use berth_eviction_rules::AssessmentFlags;
use berth_runtime::{Client, Source};
use tokio::net::TcpListener;

use self::answers::Answers;
use self::guard::Guard;
use self::server::Server;
use self::topics::Cluster;
use crate::admission::AdmissionFlags;
use crate::mirror::Mirror;
use crate::options::NamespaceOptions;
use crate::reader::ClusterReader;
use crate::screen;

/// The port that is tried first. With the same port, a link also opens in a colleague's dashboard.
const USUAL_PORT: u16 = 8412;

#[derive(clap::Args)]
pub(crate) struct DashboardOptions {
    /// The port to listen on at 127.0.0.1, or 0 for any that is free [default: 8412, or any if that is taken]
    #[arg(long)]
    port: Option<u16>,

    #[command(flatten)]
    admission: AdmissionFlags,

    #[command(flatten, next_help_heading = "berth-eviction's flags, for explaining a Karmada binding")]
    assessment: AssessmentFlags,
}

pub(crate) async fn run(client: Client, scope: &NamespaceOptions, options: DashboardOptions) -> Result<()> {
    let (eviction, listener) = (options.assessment.settings()?, listen(options.port).await?);
    let mirror = Mirror::new(client.clone());
    let own = scope.namespace(client.default_namespace());
    let mut reader = ClusterReader::open_mirrored(client.clone(), own, Some(mirror.clone())).await?;
    // A file that cannot be used is reported now, and not only on the page.
    options.admission.settings(&mut reader.snapshot)?;
    let namespace = shown_namespace(&mut reader, scope).await;
    // The name is only shown, so a server that does not tell it is no obstacle.
    let user = client.user().await.unwrap_or_default();

    let guard = Guard::new(listener.local_addr()?.port())?;
    screen::print(&format!("{}\n", guard.address()))?;
    screen::eprint_line(
        "Open this address in a browser. It has this run's token, so keep it to yourself. Ctrl-C stops.",
    );
    let cluster = Arc::new(Cluster { client, mirror, namespace, admission: options.admission, eviction });
    Server { guard, user, answers: Answers::new(cluster.clone()), cluster }.serve(listener).await
}

async fn listen(port: Option<u16>) -> Result<TcpListener> {
    let first = port.unwrap_or(USUAL_PORT);
    match TcpListener::bind((Ipv4Addr::LOCALHOST, first)).await {
        Err(error) if port.is_none() && error.kind() == ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on 127.0.0.1")
        }
        other => other.with_context(|| format!("cannot listen on 127.0.0.1:{first}")),
    }
}

/// The namespace to show, which is empty for all. Without `-n` or `-A`, that is all if the caller may list Jobs in all.
async fn shown_namespace(reader: &mut ClusterReader, scope: &NamespaceOptions) -> Name {
    let asked = scope.namespace_or_all(reader.client.default_namespace());
    if asked.is_empty() || scope.given().is_some() {
        return asked;
    }
    reader.load([Source::all(JOB)]).await;
    if reader.require(JOB).is_ok() { Name::default() } else { asked }
}
