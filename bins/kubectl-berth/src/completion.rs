//! Shell completion. It uses kubectl's protocol for plugins, so it works in every shell that kubectl supports.

use std::ffi::OsString;

use clap::CommandFactory;

use crate::Flags;

pub(crate) const COMMAND: &str = "__complete";

pub(crate) const SCRIPT: &str = "\
#!/bin/sh
# Save this as kubectl_complete-berth in a directory on your PATH, and make it executable.
exec kubectl berth __complete -- \"$@\"
";

/// The completions of the last of `words`, which may be empty, one on each line. The closing `:4` is Cobra's directive
/// that the shell must not offer file names.
pub(crate) fn candidates(mut words: Vec<OsString>) -> String {
    words.insert(0, crate::PROGRAM.into());
    let (last, directory) = (words.len() - 1, std::env::current_dir().ok());
    let found = clap_complete::engine::complete(&mut Flags::command(), words, last, directory.as_deref());
    let shown = found.unwrap_or_default().into_iter().filter(|candidate| !candidate.is_hide_set());
    shown
        .map(|it| crate::screen::escape_line(&it.get_value().to_string_lossy()) + "\n")
        .chain([":4\n".into()])
        .collect()
}
