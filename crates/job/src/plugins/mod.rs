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
use crate::companion::Wish;
use crate::plan::Plan;
use crate::pod::Draft;

pub(crate) trait Plugin: std::fmt::Debug + Send + Sync {
    fn check(&self, _: &Plan) -> Result<(), String> {
        Ok(())
    }

    fn wishes(&self, _: &Plan, _namespace: &str) -> Vec<Wish> {
        Vec::new()
    }

    fn edit(&self, plan: &Plan, pod: &mut Draft);
}

type Reader = fn(&mut Arguments) -> Result<Box<dyn Plugin>, String>;

/// In the order in which they edit a pod, each with those that it brings along.
const KNOWN: [(&str, Reader, &[&str]); 7] = [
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
    let known = KNOWN.map(|(name, ..)| name);
    if let Some(unknown) = asked.keys().find(|name| !known.contains(&name.as_str())) {
        return Err(format!("{unknown:?} is no plugin; berth has {}", known.join(", ")));
    }
    for (name, _, implied) in KNOWN {
        if asked.contains_key(name) {
            implied.iter().for_each(|other| _ = asked.entry((*other).into()).or_default());
        }
    }
    let read = |name: &'static str, reader: Reader, list: Option<Vec<String>>| {
        let mut arguments = Arguments::parse(&list.unwrap_or_default())?;
        let plugin = reader(&mut arguments)?;
        arguments.finish().map(|()| (name, plugin))
    };
    let given = KNOWN.into_iter().filter_map(|(name, reader, _)| Some((name, reader, asked.remove(name)?)));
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

fn pod_selector(plan: &Plan, namespace: &str) -> Value {
    json!({crate::names::JOB_NAME: plan.name, crate::names::JOB_NAMESPACE: namespace})
}
