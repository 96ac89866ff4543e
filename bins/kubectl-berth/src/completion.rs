//! Completion in the way that kubectl asks it of a plugin, which serves every shell that kubectl does.

use std::ffi::OsString;

use clap::CommandFactory;

use crate::Flags;

pub(crate) const COMMAND: &str = "__complete";

pub(crate) const SCRIPT: &str = "\
#!/bin/sh
# Save this as kubectl_complete-berth in a directory on your PATH, and make it executable.
exec kubectl berth __complete -- \"$@\"
";

/// For the last of `words`, which may be empty. `:4` tells the shell to offer no files of its own.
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
