//! The end-to-end tests: the image and the packaged chart in `dist/`, on a real node. `cargo xtask e2e` runs them.

mod gated_pods;
mod installation;
mod monitoring;
mod newest;
mod oldest;
mod upgrade;
mod work;

use anyhow::Result;
use berth_testbed::NodeNamespaces;

/// The namespace of the release.
const SYSTEM: &str = "batch-system";
/// The namespace of the example queues.
const TEAM: &str = "team";

#[test]
#[ignore = "needs root, so `cargo xtask e2e` runs it"]
fn this_machine_can_host_a_node() -> Result<()> {
    NodeNamespaces::enter().map(drop)
}
