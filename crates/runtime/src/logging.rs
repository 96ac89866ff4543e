use std::error::Error;
use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::flags::{CommonFlags, LogFormat};

pub(crate) fn start(flags: &CommonFlags) {
    // Libraries log only at debug level and below, because berth logs each of their failures again with more context.
    let libraries = (flags.log_level >= Level::DEBUG).then_some(flags.log_level);
    let filter = Targets::new().with_default(libraries).with_target("berth", flags.log_level);
    let terminal = stderr().is_terminal();
    let layer = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
    let layer = match flags.log_format.unwrap_or(if terminal { LogFormat::Text } else { LogFormat::Json }) {
        LogFormat::Text if terminal => layer.boxed(),
        LogFormat::Text => layer.with_ansi(false).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}

/// Formats an error and its causes on one line, leaving out repeated text.
pub fn one_line(error: &(dyn Error + 'static)) -> String {
    let mut line = String::new();
    for cause in std::iter::successors(Some(error), |error| (*error).source()) {
        let text = cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        if !line.contains(&text) {
            line = if line.is_empty() { text } else { format!("{line}: {text}") };
        }
    }
    line
}
