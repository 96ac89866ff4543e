//! The two threads of a controller.
//!
//! Watches, decisions and writes share the main thread, because waking another for each message costs more than most
//! decisions do. The Lease, the webhook and the metrics run on a background thread, where no long decision can delay
//! them.

use anyhow::{Context, Result};
use tokio::runtime::{Builder, Handle};

use crate::memory;

/// Runs `main` on the calling thread, and gives it a handle to the background thread.
pub(crate) fn run<F: Future<Output = Result<()>>>(main: impl FnOnce(Handle) -> F) -> Result<()> {
    let start = |builder: &mut Builder| builder.enable_all().build().context("cannot start the async runtime");
    let background = start(Builder::new_multi_thread().worker_threads(1))?;
    let own = start(&mut Builder::new_current_thread())?;
    background.spawn(memory::release_periodically());
    own.spawn(memory::release_periodically());
    own.block_on(main(background.handle().clone()))
}
