use berth_api::meta::ObjectReference;
use berth_core::lifecycle::Untimed;
use berth_core::write::Notice;
use jiff::{SignedDuration, Timestamp};

/// How far clocks may differ before nothing is deleted.
pub const MOST_SKEW: SignedDuration = SignedDuration::from_secs(30);

/// One reading of the time, used for a whole decision.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: Timestamp,
    /// How far `now` is ahead of the API server, if that is known.
    pub skew: Option<SignedDuration>,
}

impl Clock {
    pub fn is_trusted(&self) -> bool {
        self.skew.is_some_and(|skew| skew.abs() <= MOST_SKEW)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Delete {
        due_at: Timestamp,
    },
    /// `until` is always later than now.
    Wait {
        until: Timestamp,
        why: Option<Hold>,
    },
    /// Until the object changes or, for skew, the clocks agree again.
    Keep(Hold),
}

/// Why an object outlives what its TTL would have people expect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    Undecodable(String),
    UnrecognizedState,
    Untimed(Untimed),
    NegativeTtl(i64),
    Controlled(String),
    WorkerCopy,
    FinishedInFuture(SignedDuration),
    ClockSkew(Option<SignedDuration>),
}

impl Hold {
    pub fn notice(&self, about: ObjectReference) -> Notice {
        match self {
            Self::Undecodable(error) => Notice::undecodable(about, error),
            Self::UnrecognizedState => {
                Notice::warning(about, "UnknownState", "Kept past its TTL: berth does not know its terminal state")
            }
            Self::Untimed(why) => Notice::warning(about, "FinishTimeUnknown", format!("Kept past its TTL: {why}")),
            Self::NegativeTtl(ttl) => {
                Notice::warning(about, "InvalidTTL", format!("Kept: ttlSecondsAfterFinished is negative ({ttl})"))
            }
            Self::Controlled(controller) => {
                let message = format!("Kept past its TTL: {controller} controls it and might run it again");
                Notice::normal(about, "HasController", message)
            }
            Self::WorkerCopy => {
                let message = "Kept past its TTL: the MultiKueue manager deletes this copy once it has its status";
                Notice::normal(about, "AwaitingCollection", message)
            }
            Self::FinishedInFuture(ahead) => {
                let message = format!("Its finish time is {} s ahead, and the TTL counts from then", ahead.as_secs());
                Notice::warning(about, "FinishedInFuture", message)
            }
            Self::ClockSkew(Some(skew)) => {
                let (seconds, most) = (skew.abs().as_secs(), MOST_SKEW.as_secs());
                let message = format!(
                    "Kept past its TTL: berth-ttl's clock is {seconds} s from the API server's, and the limit is {most} s"
                );
                Notice::warning(about, "ClockSkew", message)
            }
            Self::ClockSkew(None) => {
                Notice::warning(about, "ClockSkew", "Kept past its TTL: the API server's answers carry no date")
            }
        }
    }
}
