//! The list of known plugins, and the plugins that one Job uses.

use std::collections::BTreeMap;

use super::arguments::Arguments;
use super::plugin::{Plugin, PluginObject};
use super::{env, mpi, pytorch, ray, ssh, svc, tensorflow};
use crate::job_spec::ResolvedSpec;
use crate::pod_draft::PodDraft;

type Reader = fn(&mut Arguments) -> Result<Box<dyn Plugin>, String>;

/// The known plugins, in the order in which they edit a pod. Each has its name, its parser and the plugins that it
/// implies.
const PLUGINS: [(&str, Reader, &[&str]); 7] = [
    ("env", env::read, &[]),
    ("svc", svc::read, &[]),
    ("ssh", ssh::read, &[]),
    ("pytorch", pytorch::read, &["svc"]),
    ("tensorflow", tensorflow::read, &["svc"]),
    ("mpi", mpi::read, &["svc", "ssh"]),
    ("ray", ray::read, &["svc"]),
];

/// The plugins of one Job, each with its name, in the order of `PLUGINS`.
#[derive(Debug, Default)]
pub(crate) struct Plugins(Vec<(&'static str, Box<dyn Plugin>)>);

impl Plugins {
    /// Parses `spec.plugins`, and adds the plugins that those imply.
    pub(crate) fn read(mut asked: BTreeMap<String, Option<Vec<String>>>) -> Result<Self, String> {
        let known = PLUGINS.map(|(name, ..)| name);
        if let Some(unknown) = asked.keys().find(|name| !known.contains(&name.as_str())) {
            return Err(format!("{unknown:?} is not a supported plugin. The supported ones are {}", known.join(", ")));
        }
        for (name, _, implied) in PLUGINS {
            if asked.contains_key(name) {
                implied.iter().for_each(|other| _ = asked.entry((*other).into()).or_default());
            }
        }
        let read = |name: &'static str, reader: Reader, list: Option<Vec<String>>| {
            let mut arguments = Arguments::parse(&list.unwrap_or_default())?;
            let plugin = reader(&mut arguments)?;
            arguments.finish().map(|()| (name, plugin))
        };
        let given = PLUGINS.into_iter().filter_map(|(name, reader, _)| Some((name, reader, asked.remove(name)?)));
        given
            .map(|(name, reader, list)| read(name, reader, list).map_err(|why: String| format!("plugin {name}: {why}")))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|(name, _)| *name)
    }

    pub(crate) fn validate(&self, job_spec: &ResolvedSpec) -> Result<(), String> {
        self.0
            .iter()
            .try_for_each(|(name, plugin)| plugin.validate(job_spec).map_err(|why| format!("plugin {name}: {why}")))
    }

    pub(crate) fn objects(&self, job_spec: &ResolvedSpec, namespace: &str) -> impl Iterator<Item = PluginObject> {
        self.0.iter().flat_map(|(_, plugin)| plugin.objects(job_spec, namespace))
    }

    pub(crate) fn edit_pod(&self, job_spec: &ResolvedSpec, pod: &mut PodDraft) {
        self.0.iter().for_each(|(_, plugin)| plugin.edit_pod(job_spec, pod));
    }
}
