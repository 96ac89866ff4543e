//! Tables that describe how to read a kind's phase. The first row whose tests all pass decides.

use std::collections::BTreeMap;

use berth_api::cleanup::{CustomLifecycle, OutcomeMatcher};
use berth_api::meta::Condition;
use berth_api::{Document, Time};
use serde::Deserialize;
use serde_json::Value;

use super::{Finish, FinishOutcome, Lifecycle, Phase, Untimed};
use crate::conditions;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub(super) rows: Vec<(Vec<Test>, State)>,
    pub(super) otherwise: Phase,
    /// Where to find the finish time. The first source that has one counts.
    pub(super) times: Vec<TimeSource>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Test {
    Condition {
        r#type: String,
        status: String,
        reason: Option<&'static str>,
    },
    /// A field has one of these values. An absent field counts as the empty string, and a number or boolean as its
    /// text.
    Field {
        path: String,
        values: Vec<String>,
    },
    HasTime(&'static str),
    Label(&'static str, &'static str),
    /// An Argo Workflow is waiting at a suspend step.
    SuspendNode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Unfinished(Phase),
    Finished(FinishOutcome),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum TimeSource {
    Field(String),
    /// The `lastTransitionTime` of the row's condition.
    Transition,
}

impl Table {
    pub fn custom(lifecycle: &CustomLifecycle) -> Result<Self, String> {
        let row = |matcher: &OutcomeMatcher, outcome| {
            let test = match (matcher.condition.clone(), matcher.field.clone()) {
                (Some(r#type), None) => {
                    Test::Condition { r#type, status: matcher.status.clone().unwrap_or("True".into()), reason: None }
                }
                (None, Some(path)) if !matcher.values.is_empty() => {
                    Test::Field { path, values: matcher.values.clone() }
                }
                _ => {
                    return Err(
                        "each entry of succeeded and failed must have either a condition, or a field and its values"
                            .to_owned(),
                    );
                }
            };
            Ok((vec![test], State::Finished(outcome)))
        };
        let failed = lifecycle.failed.iter().map(|matcher| row(matcher, FinishOutcome::Failed));
        let succeeded = lifecycle.succeeded.iter().map(|matcher| row(matcher, FinishOutcome::Succeeded));
        Ok(Self {
            rows: failed.chain(succeeded).collect::<Result<_, _>>()?,
            otherwise: Phase::Unknown,
            times: vec![lifecycle.finished_at.clone().map_or(TimeSource::Transition, TimeSource::Field)],
        })
    }

    pub(super) fn read(&self, object: &Document) -> Result<Lifecycle, String> {
        let mut tested = TestedObject { object, conditions: Vec::new(), fields: BTreeMap::new() };
        if self.rows.iter().flat_map(|(tests, _)| tests).any(|test| matches!(test, Test::Condition { .. })) {
            tested.conditions = object.or_default(".status.conditions")?;
        }
        for (tests, state) in &self.rows {
            if !tests.iter().try_fold(true, |all, test| Ok::<_, String>(all && tested.passes(test)?))? {
                continue;
            }
            let deciding = tests.iter().find_map(|test| tested.condition(test));
            let phase = match *state {
                State::Unfinished(phase) => phase,
                State::Finished(outcome) => Phase::Finished(Finish { outcome, time: self.time(object, deciding)? }),
            };
            return Ok(Lifecycle { deciding: deciding.cloned(), ..phase.into() });
        }
        Ok(self.otherwise.into())
    }

    fn time(
        &self,
        object: &Document,
        deciding: Option<&Condition>,
    ) -> Result<Result<jiff::Timestamp, Untimed>, String> {
        let mut found = Err(Untimed::NoTime);
        for source in &self.times {
            let time = match source {
                TimeSource::Field(path) => time_at(object, path)?.ok_or(Untimed::NoTime),
                TimeSource::Transition => match deciding {
                    Some(condition) => conditions::since(condition).ok_or(Untimed::NoTransitionTime),
                    None => Err(Untimed::NoTime),
                },
            };
            found = found.or(time);
        }
        Ok(found)
    }
}

fn time_at(object: &Document, path: &str) -> Result<Option<jiff::Timestamp>, String> {
    Ok(object.get::<Time>(path)?.and_then(|time| time.get()))
}

struct TestedObject<'a> {
    object: &'a Document,
    conditions: Vec<Condition>,
    /// The fields read so far, by path. Several rows test the same field, and finding it means scanning all of a large
    /// status.
    fields: BTreeMap<&'a str, String>,
}

impl<'a> TestedObject<'a> {
    fn condition(&self, test: &Test) -> Option<&Condition> {
        let Test::Condition { r#type, status, reason } = test else { return None };
        conditions::find(&self.conditions, r#type)
            .filter(|found| found.status == *status && reason.is_none_or(|reason| found.reason == reason))
    }

    fn passes(&mut self, test: &'a Test) -> Result<bool, String> {
        Ok(match test {
            Test::Condition { .. } => self.condition(test).is_some(),
            Test::Field { path, values } => {
                if !self.fields.contains_key(path.as_str()) {
                    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                    self.fields.insert(path, self.object.get(path)?.map(text).unwrap_or_default());
                }
                self.fields.get(path.as_str()).is_some_and(|text| values.contains(text))
            }
            Test::HasTime(path) => time_at(self.object, path)?.is_some(),
            Test::Label(key, value) => self.object.metadata.labels.get(*key).is_some_and(|found| found == value),
            Test::SuspendNode => {
                #[derive(Default, Deserialize)]
                #[serde(default)]
                struct Node {
                    r#type: String,
                    phase: String,
                }
                let nodes: BTreeMap<String, Node> = self.object.or_default(".status.nodes")?;
                nodes.values().any(|node| node.r#type == "Suspend" && node.phase == "Running")
            }
        })
    }
}
