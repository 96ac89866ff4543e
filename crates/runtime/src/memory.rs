//! The allocator, and the task that returns freed memory to the system after a list or a backlog.

use std::convert::Infallible;
use std::time::Duration;

/// The global allocator. glibc's would keep the freed memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const INTERVAL: Duration = Duration::from_secs(2);

/// Returns this thread's free memory to the system at intervals. Each thread runs it, because mimalloc does so by
/// itself only while the thread is allocating.
pub(crate) async fn release_periodically() -> Infallible {
    loop {
        tokio::time::sleep(INTERVAL).await;
        mimalloc::collect(true);
    }
}
