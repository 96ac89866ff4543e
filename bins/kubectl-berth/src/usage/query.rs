//! What a usage report is asked for: which days, whose usage, and grouped by what.

use berth_api::Name;
use jiff::civil::Date;

/// Something that rows can be grouped by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Dimension {
    ClusterQueue,
    Namespace,
    LocalQueue,
    /// The values of the label with this key.
    Label(Name),
    Flavor,
    Resource,
    Day,
}

impl Dimension {
    /// The words of `--by` that are not the key of a label.
    pub(super) const WORDS: [&str; 6] = ["cluster-queue", "namespace", "local-queue", "flavor", "resource", "day"];

    /// Parses one entry of `--by`. The prefix `label:` is for a label that has the name of a column.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        Ok(match text {
            "cluster-queue" | "cluster_queue" | "clusterqueue" => Self::ClusterQueue,
            "namespace" => Self::Namespace,
            "local-queue" | "local_queue" | "localqueue" => Self::LocalQueue,
            "flavor" => Self::Flavor,
            "resource" => Self::Resource,
            "day" => Self::Day,
            _ => Self::Label(
                berth_runtime::parse_label_key(text.strip_prefix("label:").unwrap_or(text))
                    .map_err(|_| format!("expected {}, or the key of a label", Self::WORDS.join(", ")))?,
            ),
        })
    }

    /// The name of its field in JSON.
    pub(super) fn field(&self) -> &'static str {
        match self {
            Self::ClusterQueue => "clusterQueue",
            Self::Namespace => "namespace",
            Self::LocalQueue => "localQueue",
            Self::Label(_) => "label",
            Self::Flavor => "flavor",
            Self::Resource => "resource",
            Self::Day => "day",
        }
    }

    /// The name of its column in CSV.
    pub(super) fn column(&self) -> &'static str {
        match self {
            Self::ClusterQueue => "cluster_queue",
            Self::LocalQueue => "local_queue",
            _ => self.field(),
        }
    }

    pub(super) fn heading(&self) -> String {
        if let Self::Label(key) = self { key.to_uppercase() } else { self.field().to_uppercase() }
    }
}

pub(crate) struct UsageQuery<'a> {
    pub first: Date,
    pub last: Date,
    pub namespace: Option<&'a str>,
    pub by: &'a [Dimension],
}

impl UsageQuery<'_> {
    pub(super) fn groups_by(&self, dimension: &Dimension) -> bool {
        *dimension == Dimension::Resource || self.by.contains(dimension)
    }

    /// The key of the label that rows are grouped by.
    pub(super) fn label(&self) -> Option<&Name> {
        self.by.iter().find_map(|it| if let Dimension::Label(key) = it { Some(key) } else { None })
    }

    /// The dimensions that rows are grouped by, in the order in which they are sorted and shown.
    pub(super) fn columns(&self) -> Vec<Dimension> {
        use Dimension::{ClusterQueue, Day, Flavor, Label, LocalQueue, Namespace, Resource};
        let owners = [ClusterQueue, Namespace, LocalQueue].into_iter().chain(self.label().cloned().map(Label));
        owners.chain([Flavor, Resource, Day]).filter(|it| self.groups_by(it)).collect()
    }

    /// The dimension for each of whose values there is a total. Every total lists the resources anyway.
    pub(super) fn totalled_by(&self) -> Option<&Dimension> {
        self.by.iter().find(|it| **it != Dimension::Resource)
    }
}
