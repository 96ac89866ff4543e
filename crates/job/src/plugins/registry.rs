//! The list of known plugins, and the plugins that one Job uses.

use std::collections::BTreeMap;

use super::arguments::{Arguments, Flags};
use super::plugin::{Plugin, PluginObject};
use super::ssh_files::SshFiles;
use super::{env, hcclrank, mpi, pytorch, ray, ssh, svc, tensorflow};
use crate::job_spec::ResolvedSpec;
use crate::pod_draft::PodDraft;

type Reader = fn(&mut Arguments) -> Result<Box<dyn Plugin>, String>;

/// The known plugins, in the order in which they edit a pod. Each has its name, its flags, its parser and the plugins
/// that it implies.
const PLUGINS: [(&str, Flags, Reader, &[&str]); 8] = [
    ("env", &[], env::read, &[]),
    ("svc", svc::FLAGS, svc::read, &[]),
    ("ssh", ssh::FLAGS, ssh::read, &[]),
    ("pytorch", pytorch::FLAGS, pytorch::read, &["svc"]),
    ("tensorflow", tensorflow::FLAGS, tensorflow::read, &["svc"]),
    ("mpi", mpi::FLAGS, mpi::read, &["svc", "ssh"]),
    ("ray", ray::FLAGS, ray::read, &["svc"]),
    ("hcclrank", hcclrank::FLAGS, hcclrank::read, &[]),
];

/// The plugins of one Job.
#[derive(Debug, Default)]
pub(crate) struct Plugins {
    /// Each plugin with its name, in the order of `PLUGINS`.
    all: Vec<(&'static str, Box<dyn Plugin>)>,
    /// What the Job's owner should know about arguments that are ignored.
    pub warnings: Vec<String>,
}

impl Plugins {
    /// Parses `spec.plugins`, and adds the plugins that those imply.
    pub(crate) fn read(mut asked: BTreeMap<String, Option<Vec<String>>>) -> Result<Self, String> {
        let known = PLUGINS.map(|(name, ..)| name);
        if let Some(unknown) = asked.keys().find(|name| !known.contains(&name.as_str())) {
            return Err(format!("{unknown:?} is not a supported plugin. The supported ones are {}", known.join(", ")));
        }
        for (name, .., implied) in PLUGINS {
            if asked.contains_key(name) {
                implied.iter().for_each(|other| _ = asked.entry((*other).into()).or_default());
            }
        }
        let mut plugins = Self::default();
        for (name, flags, reader, _) in PLUGINS {
            let Some(list) = asked.remove(name) else { continue };
            let of_plugin = |text: String| format!("plugin {name}: {text}");
            let mut arguments = Arguments::parse(&list.unwrap_or_default(), flags);
            plugins.all.push((name, reader(&mut arguments).map_err(of_plugin)?));
            plugins.warnings.extend(arguments.warnings.into_iter().map(of_plugin));
        }
        Ok(plugins)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.all.iter().map(|(name, _)| *name)
    }

    pub(crate) fn validate(&self, job_spec: &ResolvedSpec) -> Result<(), String> {
        self.all
            .iter()
            .try_for_each(|(name, plugin)| plugin.validate(job_spec).map_err(|why| format!("plugin {name}: {why}")))
    }

    pub(crate) fn objects(&self, job_spec: &ResolvedSpec, namespace: &str) -> impl Iterator<Item = PluginObject> {
        self.all.iter().flat_map(|(_, plugin)| plugin.objects(job_spec, namespace))
    }

    pub(crate) fn has_ssh(&self) -> bool {
        self.names().any(|name| name == "ssh")
    }

    pub(crate) fn ssh_files(&self, job_spec: &ResolvedSpec) -> Option<SshFiles> {
        self.all.iter().find_map(|(_, plugin)| plugin.ssh_files(job_spec))
    }

    pub(crate) fn edit_pod(&self, job_spec: &ResolvedSpec, pod: &mut PodDraft) {
        self.all.iter().for_each(|(_, plugin)| plugin.edit_pod(job_spec, pod));
    }
}
