//! `cargo xtask e2e`.

use crate::{Result, cargo, debian, programs, release};

/// The end-to-end tests. Each gets a process of its own, since it moves that process into its node's network.
const TESTS: [&str; 2] = ["e2e::newest::", "e2e::oldest::"];

pub(crate) fn run() -> Result {
    programs::provide()?;
    programs::provide_oldest()?;
    programs::provide_node()?;
    debian::provide_prometheus()?;
    debian::provide_container_runtime()?;
    let test = |filter| {
        crate::run(cargo().args(["test", "--workspace", "--locked", "--test", "black-box", "--", "--ignored", filter]))
    };
    // This takes a second, and the image many minutes.
    test("e2e::this_machine_can_host_a_node")?;
    release::image()?;
    TESTS.into_iter().try_for_each(test)
}
