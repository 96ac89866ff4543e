//! What a Job's plugins add to its pods, and make beside them.

mod arguments;
mod env;
mod mpi;
mod pytorch;
mod ray;
mod ssh;
mod svc;
mod tensorflow;

use std::collections::BTreeMap;

use berth_core::json::{append, items};
use serde_json::{Value, json};

use self::arguments::Arguments;
pub use self::ssh::KeyPair;
use crate::auxiliary::PluginObject;
use crate::job_spec::ResolvedSpec;
use crate::pod_manifest::PodDraft;

pub(crate) trait Plugin: std::fmt::Debug + Send + Sync {
    fn validate(&self, _: &ResolvedSpec) -> Result<(), String> {
        Ok(())
    }

    fn objects(&self, _: &ResolvedSpec, _namespace: &str) -> Vec<PluginObject> {
        Vec::new()
    }

    fn edit_pod(&self, job_spec: &ResolvedSpec, pod: &mut PodDraft);
}

type Reader = fn(&mut Arguments) -> Result<Box<dyn Plugin>, String>;

/// In the order in which they edit a pod, each with those that it brings along.
const PLUGINS: [(&str, Reader, &[&str]); 7] = [
    ("env", env::read, &[]),
    ("svc", svc::read, &[]),
    ("ssh", ssh::read, &[]),
    ("pytorch", pytorch::read, &["svc"]),
    ("tensorflow", tensorflow::read, &["svc"]),
    ("mpi", mpi::read, &["svc", "ssh"]),
    ("ray", ray::read, &["svc"]),
];

pub(crate) type Plugins = Vec<(&'static str, Box<dyn Plugin>)>;

pub(crate) fn read(mut asked: BTreeMap<String, Option<Vec<String>>>) -> Result<Plugins, String> {
    let known = PLUGINS.map(|(name, ..)| name);
    if let Some(unknown) = asked.keys().find(|name| !known.contains(&name.as_str())) {
        return Err(format!("{unknown:?} is no plugin; berth has {}", known.join(", ")));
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
        .collect()
}

/// Unless the container has that number already.
fn open_port(container: &mut Value, name: &str, port: u16) {
    if !items(&container["ports"]).iter().any(|open| open["containerPort"] == port) {
        append(container, "ports", [json!({"name": name, "containerPort": port})]);
    }
}

fn pod_selector(job_spec: &ResolvedSpec, namespace: &str) -> Value {
    json!({crate::names::JOB_NAME: job_spec.name, crate::names::JOB_NAMESPACE: namespace})
}
