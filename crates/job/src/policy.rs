//! Lifecycle policies: which action an event calls for.

use berth_api::volcano::LifecyclePolicy;
use berth_core::duration;
use jiff::SignedDuration;
use serde::de::IntoDeserializer;
use serde::de::value::Error;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum PolicyEvent {
    // Of two in the same second, the earlier here is taken first: when a master ends, its workers often fail.
    TaskCompleted,
    PodEvicted,
    PodFailed,
    TaskFailed,
    PodPending,
    Unknown,
    /// Allowed in a policy, and never raised.
    JobUpdated,
    #[serde(rename = "*")]
    Any,
}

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

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    events: Vec<PolicyEvent>,
    exit_code: Option<i32>,
    pub action: PolicyAction,
    pub timeout: Option<SignedDuration>,
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(name: &'a str) -> Option<T> {
    T::deserialize(IntoDeserializer::<Error>::into_deserializer(name)).ok()
}

impl PolicyAction {
    pub(crate) fn is_targeted(self) -> bool {
        matches!(self, Self::RestartTask | Self::RestartPod | Self::RestartPartition)
    }
}

impl Policy {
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
            return Err("a policy for * leaves no room for other events".into());
        }
        Ok(policies)
    }

    fn read(LifecyclePolicy { action, event, events, exit_code, timeout }: &LifecyclePolicy) -> Result<Self, String> {
        let names = events.iter().chain([event].into_iter().filter(|event| !event.is_empty()));
        let events = names.map(|name| parse(name).ok_or(format!("{name:?} is no event that a policy can have")));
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
            action: parse(action).ok_or(format!("{action:?} is no action that a policy can have"))?,
            timeout: timeout.transpose()?,
        })
    }

    /// `exit_codes` are those of a failed pod's containers.
    pub(crate) fn matches(&self, event: PolicyEvent, exit_codes: &[i32]) -> bool {
        let is_named = self.events.contains(&event) || self.events.contains(&PolicyEvent::Any);
        // Every pod is pending at first.
        (is_named && (event != PolicyEvent::PodPending || self.timeout.is_some()))
            || self.exit_code.is_some_and(|code| exit_codes.contains(&code))
    }
}
