//! The reasons for which an object is kept although its TTL suggests otherwise, with their messages.

use berth_api::meta::ObjectReference;
use berth_core::lifecycle::Untimed;
use berth_core::write::{Event, Severity};
use jiff::SignedDuration;

use crate::decision::MAX_SKEW;
use crate::record::TTL_ANNOTATION;

/// A reason to keep an object. Each has a reason code, which appears in Events, status and metrics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    Undecodable(String),
    UnrecognizedState,
    Untimed(Untimed),
    InvalidAnnotation(String),
    NegativeField(&'static str),
    Controlled(String),
    /// The object is a MultiKueue worker's copy, which its manager deletes.
    WorkerCopy,
    /// The object is a member cluster's copy, made by the named multi-cluster manager.
    Propagated(&'static str),
    AwaitingArchive,
    AwaitingLedger,
    PodsRemain,
    Suspended,
    GitOps(&'static str),
    FinishedInFuture(SignedDuration),
    ClockSkew(Option<SignedDuration>),
    /// The object has been deleting for too long. The text lists what it waits for.
    Stuck(String),
    Refused(String),
    PolicyUnreadable,
    /// A watch that the decision depends on is not up to date.
    NotListed,
    PoliciesSettling,
}

impl Hold {
    pub(crate) fn reason(&self) -> &'static str {
        match self {
            Self::Undecodable(_) => "Undecodable",
            Self::UnrecognizedState => "UnknownState",
            Self::Untimed(_) => "FinishTimeUnknown",
            Self::InvalidAnnotation(_) | Self::NegativeField(_) => "InvalidTTL",
            Self::Controlled(_) => "HasController",
            Self::WorkerCopy => "AwaitingCollection",
            Self::Propagated(_) => "PropagatedCopy",
            Self::AwaitingArchive => "AwaitingArchive",
            Self::AwaitingLedger => "AwaitingLedger",
            Self::PodsRemain => "PodsRemain",
            Self::Suspended => "Suspended",
            Self::GitOps(_) => "GitOpsManaged",
            Self::FinishedInFuture(_) => "FinishedInFuture",
            Self::ClockSkew(_) => "ClockSkew",
            Self::Stuck(_) => "DeletionStuck",
            Self::Refused(_) => "DeletionRefused",
            Self::PolicyUnreadable => "PolicyUnreadable",
            Self::NotListed => "NotListed",
            Self::PoliciesSettling => "PoliciesSettling",
        }
    }

    /// The Event that reports this hold. There is none for holds that affect many objects at once, which the policies'
    /// status and the log report instead.
    pub(crate) fn event(&self, about: ObjectReference) -> Option<Event> {
        let (severity, message) = self.describe();
        match self {
            Self::PolicyUnreadable | Self::NotListed | Self::PoliciesSettling | Self::AwaitingLedger => None,
            Self::Undecodable(error) => Some(Event::undecodable(about, error)),
            _ => Some(Event { severity, ..Event::normal(about, self.reason(), message) }),
        }
    }

    pub(crate) fn describe(&self) -> (Severity, String) {
        use Severity::{Normal, Warning};
        let past = |why: &str| format!("Kept past its TTL: {why}");
        match self {
            Self::PolicyUnreadable => {
                (Warning, past("a CleanupPolicy cannot be read, and might be the one that applies to it"))
            }
            Self::NotListed => {
                (Normal, past("berth-ttl has no current list of its kind, the policies or the namespaces"))
            }
            Self::PoliciesSettling => (
                Normal,
                past("a CleanupPolicy has just changed or been loaded, and berth-ttl waits for further changes"),
            ),
            Self::Propagated(manager) => {
                (Normal, past(&format!("{manager} would recreate this copy. Delete its original instead")))
            }
            Self::AwaitingLedger => (Normal, past("the ledger has not booked its usage yet")),
            Self::Undecodable(error) => (Warning, format!("Kept, because it cannot be read: {error}")),
            Self::UnrecognizedState => (Warning, "Kept: its status reports a state that berth does not know".into()),
            Self::Untimed(why) => (Warning, format!("Kept: {why}")),
            Self::InvalidAnnotation(value) => {
                let forms = "never, or a duration such as 90m, 1h30m, 7d or 2w";
                (Warning, format!("Kept: {TTL_ANNOTATION} is {value:?}, and must be {forms}"))
            }
            Self::NegativeField(field) => (Warning, format!("Kept: the TTL in {field} is negative")),
            Self::Controlled(owner) => (Normal, past(&format!("{owner} controls it and might run it again"))),
            Self::WorkerCopy => (Normal, past("the MultiKueue manager deletes this copy once it has its status")),
            Self::AwaitingArchive => (Normal, past("Argo Workflows has not archived it yet")),
            Self::PodsRemain => (Normal, past("some of its pods have not stopped")),
            Self::Suspended => (Normal, past("its TTL does not apply while runPolicy.suspend is true")),
            Self::GitOps(tool) => {
                let ways = format!("set includeGitOpsManaged in the policy, or annotate it with {TTL_ANNOTATION}");
                (Normal, format!("Kept: {tool} tracks it and might run it again. To have it deleted, {ways}"))
            }
            Self::FinishedInFuture(ahead) => (
                Warning,
                format!("Its finish time is {} s in the future, and its TTL counts from then", ahead.as_secs()),
            ),
            Self::ClockSkew(Some(skew)) => {
                let (seconds, most) = (skew.abs().as_secs(), MAX_SKEW.as_secs());
                let why = format!("berth-ttl's clock is {seconds} s off the API server's, and the limit is {most} s");
                (Warning, past(&why))
            }
            Self::ClockSkew(None) => {
                (Warning, past("the API server sends no Date header, so berth-ttl cannot check its clock"))
            }
            Self::Stuck(finalizers) => {
                (Warning, format!("Its deletion waits for {finalizers}. berth does not remove finalizers"))
            }
            Self::Refused(answer) => (Warning, past(&format!("the API server refuses to delete it: {answer}"))),
        }
    }
}
