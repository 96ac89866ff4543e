//! What the page can ask for. Each answer comes from the function of the command that shows the same.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use berth_api::Name;
use berth_api::meta::{Key, Kind, Scope};
use berth_runtime::{Client, parse_name};
use jiff::Timestamp;
use jiff::tz::Offset;
use serde::Serialize;
use serde_json::json;

use super::work::{self, WorkRow};
use crate::admission::AdmissionFlags;
use crate::mirror::Mirror;
use crate::quota::Selection;
use crate::reader::ClusterReader;
use crate::snapshot::Snapshot;
use crate::usage::{self, Dimension, UsageQuery};
use crate::{kinds, quota, topology, tree, why};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Topic {
    Work,
    Quota,
    Topology,
    Usage,
    Why(JobName),
    Tree(JobName),
}

/// An object as a link names it, such as `team/job/train`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct JobName {
    namespace: Name,
    kind: String,
    name: Name,
}

impl JobName {
    /// The names are checked, since they go into the paths and selectors of requests.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let checked = |name: &str| parse_name(name).map_err(|why| anyhow!("{name:?}: {why}"));
        match text.split('/').collect::<Vec<_>>()[..] {
            [namespace, kind, name] => {
                Ok(Self { namespace: checked(namespace)?, kind: kind.into(), name: checked(name)? })
            }
            _ => bail!("{text:?} is not a namespace, a kind and a name, as in team/job/train"),
        }
    }

    fn resolve(&self, snapshot: &Snapshot) -> Result<(Kind, Key)> {
        let kind = kinds::resolve(snapshot, &self.kind)?;
        Ok((kind, Key::new(if kind.scope == Scope::Cluster { "" } else { &self.namespace }, &self.name)))
    }
}

pub(super) enum Answer {
    Whole(Json),
    /// Each request takes only the rows that its page has in view.
    Work {
        rows: Vec<WorkRow>,
        warnings: Vec<String>,
    },
}

/// The body of a response, with a hash by which a page can say that it has it already.
#[derive(Clone)]
pub(super) struct Json {
    pub text: Arc<str>,
    pub tag: u64,
}

impl Json {
    fn new(text: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        Self { text: text.into(), tag: hasher.finish() }
    }

    /// The body that says that the answer is still being worked out.
    pub(super) fn pending() -> Self {
        Self::new("{}")
    }

    pub(super) fn of_data(data: &impl Serialize, warnings: &[String]) -> Result<Self> {
        #[derive(Serialize)]
        struct Body<'a, D> {
            data: &'a D,
            warnings: &'a [String],
        }
        Ok(Self::new(&serde_json::to_string(&Body { data, warnings })?))
    }

    pub(super) fn of_error(error: &anyhow::Error) -> Self {
        let message = berth_runtime::one_line(error.as_ref());
        // These are the words of both the API server and the snapshot, and no name has a space.
        Self::new(&json!({"isForbidden": message.contains(" is forbidden"), "error": message}).to_string())
    }
}

/// The cluster that is shown, with the settings to explain it under.
pub(super) struct Cluster {
    pub client: Client,
    pub mirror: Arc<Mirror>,
    /// The namespace to show, or empty for all.
    pub namespace: Name,
    pub admission: AdmissionFlags,
    pub eviction: berth_eviction_rules::Settings,
}

impl Cluster {
    pub(super) async fn answer(&self, topic: &Topic) -> Result<Answer> {
        fn whole(view: &impl Serialize, reader: &ClusterReader) -> Result<Answer> {
            Json::of_data(view, &reader.snapshot.warnings()).map(Answer::Whole)
        }
        let namespace = Some(&self.namespace).filter(|it| !it.is_empty());
        let own = namespace.cloned().unwrap_or_else(|| self.client.default_namespace().into());
        let mirror = Some(self.mirror.clone());
        let reader = &mut ClusterReader::open_mirrored(self.client.clone(), own.clone(), mirror).await?;
        match topic {
            Topic::Work => {
                let rows = work::rows(reader, &self.namespace, &self.admission).await?;
                Ok(Answer::Work { rows, warnings: reader.snapshot.warnings() })
            }
            Topic::Quota => {
                let selection = Selection { name: None, namespace: namespace.cloned(), resources: Vec::new() };
                whole(&quota::view(reader, &selection, &own).await?, reader)
            }
            Topic::Topology => whole(&topology::view(reader, &[]).await?, reader),
            Topic::Usage => Json::of_data(&self.usage(namespace.map(Name::as_str)).await?, &[]).map(Answer::Whole),
            Topic::Why(job) => {
                let object = job.resolve(&reader.snapshot)?;
                let explanation = why::view(reader, object, &self.admission, self.eviction).await?;
                let mut view = serde_json::to_value(&explanation)?;
                view["jobNames"] = explanation.job_names.iter().map(|(key, name)| (key.to_string(), &**name)).collect();
                whole(&view, reader)
            }
            Topic::Tree(job) => {
                let (kind, key) = job.resolve(&reader.snapshot)?;
                whole(&tree::view(reader, kind, &key).await?, reader)
            }
        }
    }

    /// The usage of this month and the last. It takes whole months, since the days of a past one may be stored as a total.
    async fn usage(&self, namespace: Option<&str>) -> Result<serde_json::Value> {
        let last = Offset::UTC.to_datetime(Timestamp::now()).date();
        let first = last.first_of_month().yesterday()?.first_of_month();
        let by = [Dimension::ClusterQueue, Dimension::Namespace, Dimension::LocalQueue, Dimension::Flavor];
        let records = usage::fetch_records(&self.client, namespace).await?;
        usage::json_report(&records, &UsageQuery { first, last, namespace, by: &by }, None)
    }
}
