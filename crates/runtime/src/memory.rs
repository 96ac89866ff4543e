//! Memory that a list or a backlog once took goes back to the system.

use std::convert::Infallible;
use std::time::Duration;

/// glibc's keeps it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const INTERVAL: Duration = Duration::from_secs(2);

/// For each thread to run. By itself mimalloc tidies a thread's heap only while that thread is busy allocating.
pub(crate) async fn release_periodically() -> Infallible {
    loop {
        tokio::time::sleep(INTERVAL).await;
        mimalloc::collect(true);
    }
}
