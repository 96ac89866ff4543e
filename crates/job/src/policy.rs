//! Volcano's lifecycle policies, which say what action an event calls for.

use berth_api::volcano::LifecyclePolicy;
use berth_core::duration;
use jiff::SignedDuration;
use serde::de::IntoDeserializer;
use serde::de::value::Error;
use serde::{Deserialize, Serialize};

/// An event that a policy can name. The variants' names are Volcano's, and are stored in the Job's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum PolicyEvent {
    // Two events in the same second are handled in this order, because workers often fail when their master ends.
    TaskCompleted,
    PodEvicted,
    PodFailed,
    TaskFailed,
    PodPending,
    /// The PodGroup's phase is Unknown: some pods run, and the rest cannot be scheduled.
    Unknown,
    /// Valid in a policy, but never raised, as in Volcano.
    JobUpdated,
    #[serde(rename = "*")]
    Any,
}

/// An action that a policy or a Command can name. The variants' names are Volcano's, and are stored in the Job's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PolicyAction {
    AbortJob,
    RestartJob,
    RestartTask,
    RestartPod,
    RestartPartition,
    TerminateJob,
    CompleteJob,
    ResumeJob,
}

/// A valid `LifecyclePolicy`. It has either events or an exit code.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    events: Vec<PolicyEvent>,
    exit_code: Option<i32>,
    pub action: PolicyAction,
    pub timeout: Option<SignedDuration>,
}

/// Parses the name of an event or an action.
pub(crate) fn parse<'a, T: Deserialize<'a>>(name: &'a str) -> Option<T> {
    T::deserialize(IntoDeserializer::<Error>::into_deserializer(name)).ok()
}

impl PolicyAction {
    /// Whether the action restarts only some of a Job's pods.
    pub(crate) fn is_targeted(self) -> bool {
        matches!(self, Self::RestartTask | Self::RestartPod | Self::RestartPartition)
    }
}

impl Policy {
    /// Validates the policies of one task or one Job.
    pub(crate) fn read_all(list: &[LifecyclePolicy]) -> Result<Vec<Self>, String> {
        let (mut policies, mut events, mut codes) = (Vec::new(), Vec::new(), Vec::new());
        for policy in list {
            let policy = Self::read(policy)?;
            if let Some(twice) = policy.events.iter().find(|event| events.contains(*event)) {
                return Err(format!("the event {twice:?} has more than one policy"));
            }
            if let Some(twice) = policy.exit_code.filter(|code| codes.contains(code)) {
                return Err(format!("the exitCode {twice} has more than one policy"));
            }
            events.extend(&policy.events);
            codes.extend(policy.exit_code);
            policies.push(policy);
        }
        if events.contains(&PolicyEvent::Any) && events.iter().any(|event| *event != PolicyEvent::Any) {
            return Err("a policy for the event * cannot be combined with policies for other events".into());
        }
        Ok(policies)
    }

    fn read(LifecyclePolicy { action, event, events, exit_code, timeout }: &LifecyclePolicy) -> Result<Self, String> {
        let names = events.iter().chain([event].into_iter().filter(|event| !event.is_empty()));
        let events = names.map(|name| parse(name).ok_or(format!("{name:?} is not a valid policy event")));
        let events = events.collect::<Result<Vec<_>, _>>()?;
        match (events.is_empty(), exit_code) {
            (true, None) | (false, Some(_)) => return Err("a policy needs either events or an exitCode".into()),
            (_, Some(0)) => return Err("a policy's exitCode cannot be 0".into()),
            _ => {}
        }
        let timeout =
            timeout.as_deref().map(|text| duration::parse(text).map_err(|why| format!("timeout {text:?}: {why}")));
        Ok(Self {
            events,
            exit_code: *exit_code,
            action: parse(action).ok_or(format!("{action:?} is not a valid policy action"))?,
            timeout: timeout.transpose()?,
        })
    }

    /// Whether the policy applies to an event. `exit_codes` are those of a failed pod's containers.
    pub(crate) fn matches(&self, event: PolicyEvent, exit_codes: &[i32]) -> bool {
        let is_named = self.events.contains(&event) || self.events.contains(&PolicyEvent::Any);
        // Every pod is pending at first, so `PodPending` matches only a policy with a timeout.
        (is_named && (event != PolicyEvent::PodPending || self.timeout.is_some()))
            || self.exit_code.is_some_and(|code| exit_codes.contains(&code))
    }
}
