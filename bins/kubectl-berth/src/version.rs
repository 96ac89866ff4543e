//! `kubectl berth version`.

use std::collections::BTreeMap;

use anyhow::Result;
use berth_api::cluster::DEPLOYMENT;
use berth_runtime::Source;
use serde::Serialize;

use crate::installed;
use crate::options::{Output, View};
use crate::reader::ClusterReader;
use crate::screen::{Line, Page};
use crate::snapshot::Snapshot;

#[derive(clap::Args)]
pub(crate) struct VersionOptions {
    /// Print only the plugin's version, and contact no cluster
    #[arg(long)]
    client: bool,

    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Versions {
    plugin: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    kubernetes: Option<String>,
    /// The image of each controller, by the namespace and name of its Deployment. `None` if they were not listed.
    controllers: Option<BTreeMap<String, String>>,
}

/// Prints the versions. As with kubectl, that of the plugin is printed even if the cluster cannot be reached.
pub(crate) async fn run(open: impl AsyncFnOnce() -> Result<ClusterReader>, options: &VersionOptions) -> Result<()> {
    let mut versions = Versions { plugin: env!("CARGO_PKG_VERSION"), kubernetes: None, controllers: None };
    let read = if options.client { Ok(()) } else { read_cluster(open, &mut versions).await };
    options.output.show(&versions, &Snapshot::default())?;
    read
}

async fn read_cluster(open: impl AsyncFnOnce() -> Result<ClusterReader>, versions: &mut Versions) -> Result<()> {
    let mut reader = open().await?;
    versions.kubernetes = Some(reader.client.server_version().await?);
    reader.load([Source { label_selector: Some(installed::SELECTOR.into()), ..Source::all(DEPLOYMENT) }]).await;
    let images = reader.snapshot.of(DEPLOYMENT).filter_map(|deployment| {
        let image = deployment
            .read::<serde_json::Value>()
            .ok()?
            .pointer("/spec/template/spec/containers/0/image")?
            .as_str()?
            .to_owned();
        Some((deployment.metadata.key().to_string(), image))
    });
    versions.controllers = reader.snapshot.failed_list(DEPLOYMENT).is_none().then(|| images.collect());
    Ok(())
}

impl View for Versions {
    fn page(&self, _is_wide: bool) -> Page {
        let mut rows = vec![(crate::PROGRAM, self.plugin)];
        rows.extend(self.kubernetes.as_deref().map(|version| ("Kubernetes", version)));
        match &self.controllers {
            None if self.kubernetes.is_none() => {}
            None => rows.push(("Controllers", "unknown, since their Deployments cannot be listed")),
            Some(images) if images.is_empty() => rows.push(("Controllers", "none")),
            Some(images) => rows.extend(images.iter().map(|(deployment, image)| (&**deployment, &**image))),
        }
        let mut page = Page::default();
        page.table(rows.into_iter().map(|(name, version)| vec![Line::from(name), version.into()]).collect());
        page
    }
}
