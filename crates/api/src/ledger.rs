//! The UsageRecord and Budget kinds of `berth.dev/v1alpha1`.
//!
//! An unknown field in a spec makes the object unreadable, so that what a later release stored is never overwritten.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use jiff::civil::Date;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::meta::{Condition, Kind, KindInfo, Metadata, objects};
use crate::{Name, QuantityText, Time};

pub const USAGE_RECORD: Kind = &KindInfo::cluster_scoped("berth.dev/v1alpha1", "UsageRecord", "usagerecords");
pub const BUDGET: Kind = &KindInfo::cluster_scoped("berth.dev/v1alpha1", "Budget", "budgets");

/// The name of the summary record, which belongs to no queue and says how far all other records are booked. A ledger is in
/// use while it exists.
pub const SUMMARY_RECORD: &str = "ledger";

/// The suffix that turns a record's name into that of its archive, to which past days are moved.
pub const ARCHIVE_SUFFIX: &str = "-archive";

/// What stands for the label values that a line has no room to name. No label can have this value.
pub const OTHER_LABEL_VALUES: &str = "(other)";

/// The quota that the Workloads of one LocalQueue have held in one ClusterQueue, over time.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct UsageRecord {
    #[schemars(skip)]
    pub metadata: Metadata,
    pub spec: UsageRecordSpec,
}
objects!(UsageRecord, Budget);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UsageRecordSpec {
    #[serde(default)]
    pub cluster_queue: Name,
    #[serde(default)]
    pub namespace: Name,
    #[serde(default)]
    pub local_queue: Name,
    /// The time through which usage is booked. The totals include everything up to it, and nothing after it.
    pub booked_through: Time,
    /// A checksum of the reservations that were held at bookedThrough.
    #[serde(default)]
    pub holders: String,
    #[serde(default)]
    pub usage: Vec<UsageLine>,
    /// The intervals for which the totals are estimates.
    #[serde(default)]
    pub estimated: Vec<Interval>,
    /// The time from which usage may be incomplete, because Workloads that reserved quota since then could be deleted
    /// before they are booked.
    pub incomplete_since: Option<Time>,
    /// The bookedThrough of this record's archive, so that a lost archive is noticed.
    pub archived_through: Option<Time>,
    /// Whether no quota is held and all past usage is booked. It is set only in the record named ledger.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle: Option<bool>,
}

impl UsageRecordSpec {
    /// For the summary record: the time by which a job must have finished for berth-ttl to delete it without waiting for
    /// the ledger.
    pub fn clears_clean_up_through(&self) -> Option<Timestamp> {
        if self.idle == Some(true) { Some(Timestamp::MAX) } else { self.booked_through.get() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct UsageLine {
    /// A UTC day such as 2026-01-31, or a month such as 2026-01.
    pub period: Period,
    pub flavor: Name,
    pub resource: Name,
    /// Units of the resource, multiplied by the seconds for which they were reserved.
    pub seconds: Decimal,
    /// The part of seconds that went to runs that were later preempted.
    #[serde(default)]
    pub preempted_seconds: Decimal,
    /// The parts of the line that Workloads with a label have used, by the label's key. The rest had no label.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<Name, LabelUsage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LabelUsage {
    /// The part of the line's seconds for each value of the label. Values beyond the limit are joined as (other).
    pub seconds: BTreeMap<Name, Decimal>,
    /// The part of the line's preemptedSeconds for each value that has any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub preempted_seconds: BTreeMap<Name, Decimal>,
}

impl LabelUsage {
    /// Each value, with its seconds and its preempted seconds.
    pub fn parts(&self) -> impl Iterator<Item = (&Name, Decimal, Decimal)> {
        let preempted = |value: &Name| self.preempted_seconds.get(value).copied().unwrap_or_default();
        self.seconds.iter().map(move |(value, seconds)| (value, *seconds, preempted(value)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Interval {
    pub from: Time,
    pub to: Time,
}

/// A limit on the resource-hours that a queue or a namespace may use in a period.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Budget {
    #[schemars(skip)]
    pub metadata: Metadata,
    pub spec: BudgetSpec,
    pub status: Option<BudgetStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.clusterQueue), has(self.localQueue), has(self.__namespace__)].exists_one(given, given)",
        "message": "set either clusterQueue, localQueue or namespace",
    },
    {"rule": "!string(self.hours).startsWith('-')", "message": "hours cannot be negative"},
]))]
pub struct BudgetSpec {
    pub cluster_queue: Option<Name>,
    pub local_queue: Option<LocalQueueName>,
    /// A namespace, whose LocalQueues all count together, in whichever ClusterQueues they are.
    pub namespace: Option<Name>,
    /// The resource that is limited, such as nvidia.com/gpu.
    pub resource: Name,
    /// The flavor that is limited. If left out, all flavors count together.
    pub flavor: Option<Name>,
    /// The limit, in units of the resource multiplied by hours: 100 is one GPU for 100 hours, and 64Gi is 64Gi of
    /// memory for one hour.
    pub hours: QuantityText,
    /// The period after which the budget renews. Day, Week (from Monday) and Month are in UTC. Total covers all usage
    /// in the ledger.
    pub period: BudgetPeriod,
    /// What happens once the budget is used up: Warn, Hold or HoldAndDrain. If left out, Hold.
    #[serde(default)]
    pub when_exhausted: WhenExhausted,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LocalQueueName {
    pub namespace: Name,
    pub name: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum BudgetPeriod {
    Day,
    Week,
    Month,
    Total,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum WhenExhausted {
    Warn,
    #[default]
    Hold,
    HoldAndDrain,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    #[schemars(extend("x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The resource-hours used in the present period.
    pub used_hours: Decimal,
    pub left_hours: Decimal,
    /// The resource-hours that running Workloads may still use before they reach their maximum execution times.
    pub committed_hours: Decimal,
    /// When the budget will be used up if the present usage continues. Unset if that is not in this period.
    pub runs_out_at: Option<Time>,
    /// When the next period begins.
    pub renews_at: Option<Time>,
}

/// A decimal number with three places, held in thousandths. It is stored as text, since byte-seconds soon exceed 64
/// bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Decimal(pub i128);

impl fmt::Display for Decimal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, size) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
        let fraction = format!(".{:03}", size % 1000);
        write!(formatter, "{sign}{}{}", size / 1000, fraction.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl From<Decimal> for String {
    fn from(number: Decimal) -> Self {
        number.to_string()
    }
}

impl TryFrom<String> for Decimal {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
        // The limit of 28 digits leaves room to add up any realistic number of these in an `i128`.
        let is_plain = (1..=28).contains(&whole.len()) && fraction.len() <= 3 && !whole.starts_with(['+', '-']);
        let parsed = format!("{whole}{fraction:0<3}").parse().ok().filter(|_| is_plain);
        parsed.map(Self).ok_or_else(|| format!("{text:?} is not a number of up to 28 digits and 3 decimals"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period {
    pub first: Date,
    pub last: Date,
}

impl Period {
    pub fn day(day: Date) -> Self {
        Self { first: day, last: day }
    }

    pub fn month_of(day: Date) -> Self {
        Self { first: day.first_of_month(), last: day.last_of_month() }
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.first.strftime(if period.first == period.last { "%Y-%m-%d" } else { "%Y-%m" }).to_string()
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // A year has four digits, or 01-02-26 would pass for a day of the year 1.
        let day = |text: &str| Date::strptime("%Y-%m-%d", text).ok().filter(|_| text.find('-') == Some(4));
        (day(&text).map(Self::day))
            .or_else(|| day(&format!("{text}-01")).map(Self::month_of))
            .ok_or_else(|| format!("{text:?} is neither a day such as 2026-01-31 nor a month such as 2026-01"))
    }
}

macro_rules! text_schema {
    ($type:ty, $pattern:literal) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "pattern": $pattern})
            }
        }
    };
}
text_schema!(Decimal, r"^[0-9]{1,28}(\.[0-9]{1,3})?$");
text_schema!(Period, "^[0-9]{4}-[0-9]{2}(-[0-9]{2})?$");
