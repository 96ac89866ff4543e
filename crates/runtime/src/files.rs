use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

const MAX_BYTES: u64 = 8 << 20;

/// Reads a text file that a flag names. It may have at most 8 MiB, which is room for all of Kueue's manifests.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let length = File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(u64::try_from(length)? <= MAX_BYTES, "it is larger than 8 MiB");
    String::from_utf8(bytes).context("it is not UTF-8 text")
}
