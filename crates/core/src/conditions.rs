//! Reading and setting status conditions.

use berth_api::Time;
use berth_api::meta::Condition;
use jiff::Timestamp;

/// The longest condition message that the API server accepts.
pub const MESSAGE_BYTES: usize = 32_768;

/// The condition of one type. The API allows one of each type, but if a file holds several, the last counts.
pub fn find<'a>(conditions: &'a [Condition], r#type: &str) -> Option<&'a Condition> {
    conditions.iter().rfind(|condition| condition.r#type == r#type)
}

pub fn find_true<'a>(conditions: &'a [Condition], r#type: &str) -> Option<&'a Condition> {
    find(conditions, r#type).filter(|condition| condition.status == "True")
}

pub fn find_false<'a>(conditions: &'a [Condition], r#type: &str) -> Option<&'a Condition> {
    find(conditions, r#type).filter(|condition| condition.status == "False")
}

pub fn is_true(conditions: &[Condition], r#type: &str) -> bool {
    find_true(conditions, r#type).is_some()
}

pub fn since(condition: &Condition) -> Option<Timestamp> {
    condition.last_transition_time.as_ref().and_then(Time::get)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    True,
    False,
}

impl From<bool> for Status {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// The time and object generation with which conditions are set.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub now: Timestamp,
    pub generation: i64,
}

impl Stamp {
    /// Sets a condition, like apimachinery's `SetStatusCondition`. Its transition time changes only if its status does.
    pub fn set(self, conditions: &mut Vec<Condition>, r#type: &str, status: Status, reason: &str, message: &str) {
        let status = if status == Status::True { "True" } else { "False" };
        let present = conditions.iter().rposition(|condition| condition.r#type == r#type);
        let unchanged_since = present
            .map(|index| &conditions[index])
            .filter(|condition| condition.status == status)
            .and_then(|condition| condition.last_transition_time.clone());
        let condition = Condition {
            r#type: r#type.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: crate::truncated(message, MESSAGE_BYTES).to_owned(),
            last_transition_time: Some(unchanged_since.unwrap_or_else(|| self.now.into())),
            observed_generation: Some(self.generation),
        };
        match present {
            Some(index) => conditions[index] = condition,
            None => conditions.push(condition),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Stamp {
        Stamp { now: Timestamp::from_second(second).unwrap(), generation: 1 }
    }

    #[test]
    fn the_transition_time_follows_the_status_alone() {
        let mut conditions = Vec::new();
        at(10).set(&mut conditions, "Ready", Status::False, "A", "");
        at(20).set(&mut conditions, "Ready", Status::False, "B", "");
        assert_eq!((conditions[0].reason.as_str(), since(&conditions[0])), ("B", Some(at(10).now)));
        at(30).set(&mut conditions, "Ready", Status::True, "C", "");
        assert_eq!((conditions.len(), since(&conditions[0])), (1, Some(at(30).now)));
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let mut conditions = Vec::new();
        at(0).set(&mut conditions, "Ready", Status::True, "A", &"€".repeat(20_000));
        assert_eq!(conditions[0].message.len(), 32_766);
    }
}
