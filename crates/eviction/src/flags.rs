//! The flags that say how tasks are assessed, shared by berth-eviction and `kubectl berth why`.

use berth_core::duration;
use clap::ArgAction;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::SignedDuration;

use crate::evictions::{Mode, Settings};

#[derive(clap::Args)]
pub struct AssessmentFlags {
    /// How long a task with no grace period of its own waits for a healthy replacement
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    graceful_eviction_timeout: SignedDuration,

    /// Which rules to apply: safe adds berth's safeguards, and upstream decides exactly as Karmada v1.18 does
    #[arg(long, value_name = "MODE", default_value = "safe", value_parser = mode())]
    assessment: Mode,

    /// Keep an old copy past its deadline until its replacement is ready, even if other copies are serving
    #[arg(long, default_value_t = false, action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    hold_without_replacement: bool,

    /// The longest that an old copy is held past its deadline. The only serving copy is kept without limit
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = duration::parse)]
    hold_limit: SignedDuration,
}

/// The error for flags that contradict each other.
#[derive(Debug, thiserror::Error)]
#[error("--hold-without-replacement has no effect with --assessment=upstream")]
pub struct ConflictingFlags;

fn mode() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(["safe", "upstream"]).map(|mode| if mode == "safe" { Mode::Safe } else { Mode::Upstream })
}

impl AssessmentFlags {
    pub fn settings(&self) -> Result<Settings, ConflictingFlags> {
        let (mode, holds) = (self.assessment, self.hold_without_replacement);
        if holds && mode != Mode::Safe {
            return Err(ConflictingFlags);
        }
        Ok(Settings { mode, timeout: self.graceful_eviction_timeout, holds, hold_limit: self.hold_limit })
    }
}
