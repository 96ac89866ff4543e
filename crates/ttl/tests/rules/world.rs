//! A test harness round an engine, whose watches are never late and whose deletes take effect at once.

use std::collections::BTreeMap;

use berth_api::cleanup::CLEANUP_POLICY;
use berth_api::cluster::{NAMESPACE, Served, ServedResource};
use berth_api::meta::{Key, Kind};
use berth_api::{Document, Name};
use berth_core::lifecycle::known_kinds;
use berth_core::view::View;
use berth_core::write::{Change, Event, Outcome};
use berth_ttl_rules::{Action, Clock, Deletion, Engine, Policy, Record, Settings, Watched};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

pub(crate) const DAY: i64 = 86_400;
pub(crate) const LONG_AFTER: i64 = 1000 * DAY;

pub(crate) fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

pub(crate) fn time(second: i64) -> String {
    at(second).to_string()
}

pub(crate) fn condition(r#type: &str, second: i64) -> Value {
    json!({"type": r#type, "status": "True", "lastTransitionTime": time(second)})
}

/// An object with one True condition.
pub(crate) fn ended(r#type: &str, second: i64) -> Value {
    json!({"status": {"conditions": [condition(r#type, second)]}})
}

pub(crate) fn with(mut base: Value, patch: Value) -> Value {
    let (Some(fields), Value::Object(patches)) = (base.as_object_mut(), &patch) else { return patch };
    for (name, patch) in patches {
        let present = fields.remove(name).unwrap_or_default();
        fields.insert(name.clone(), with(present, patch.clone()));
    }
    base
}

pub(crate) fn annotated(object: Value, ttl: &str) -> Value {
    with(object, json!({"metadata": {"annotations": {"berth.dev/ttl": ttl}}}))
}

pub(crate) fn labelled(object: Value, labels: Value) -> Value {
    with(object, json!({"metadata": {"labels": labels}}))
}

pub(crate) fn controlled(object: Value, api_version: &str, kind: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": "owner", "uid": "u", "controller": true});
    with(object, json!({"metadata": {"ownerReferences": [owner]}}))
}

pub(crate) fn document(object: &Value) -> Document {
    serde_json::from_str(&object.to_string()).unwrap()
}

pub(crate) fn settings() -> Settings {
    Settings { deletes_per_second: 0, stuck_after: SignedDuration::from_mins(5), dry_run: false, ignored: [].into() }
}

pub(crate) fn serving(kinds: impl IntoIterator<Item = Kind>) -> Served {
    let mut served = Served { groups: known_kinds().iter().map(|(kind, _)| (kind.group().into(), vec![])).collect() };
    for kind in kinds {
        let (api_version, plural) = (kind.api_version.into(), kind.plural.into());
        let resource = ServedResource { api_version, kind: kind.name.into(), plural, namespaced: true };
        served.groups.entry(kind.group().into()).or_default().push(resource);
    }
    served
}

pub(crate) struct World {
    pub engine: Engine,
    pub now: Timestamp,
    pub skew: Option<SignedDuration>,
    /// The outcome of deletes, by object name, for those that should not succeed.
    pub answers: BTreeMap<&'static str, Outcome>,
    /// A namespace in which the writer has no room.
    pub full_namespace: Option<&'static str>,
    pub deletes: Vec<(Timestamp, Deletion)>,
    pub would_delete: Vec<Deletion>,
    pub gone: Vec<Deletion>,
    pub events: Vec<Event>,
    pub status_writes: usize,
    pub policies: BTreeMap<String, Value>,
    objects: BTreeMap<(Kind, Key), Value>,
    watched: Vec<Watched>,
    version: u32,
}

impl World {
    pub(crate) fn new() -> Self {
        Self::with(settings(), known_kinds().iter().map(|(kind, _)| *kind))
    }

    pub(crate) fn with(settings: Settings, kinds: impl IntoIterator<Item = Kind>) -> Self {
        let mut world = Self::unlisted(settings, kinds);
        world.engine.set_view(CLEANUP_POLICY, Name::default(), View::Following);
        world
    }

    /// A world in which the policies have not been listed yet.
    pub(crate) fn unlisted(settings: Settings, kinds: impl IntoIterator<Item = Kind>) -> Self {
        let mut world = Self {
            engine: Engine::new(settings),
            now: at(0),
            skew: Some(SignedDuration::ZERO),
            answers: BTreeMap::new(),
            full_namespace: None,
            deletes: Vec::new(),
            would_delete: Vec::new(),
            gone: Vec::new(),
            events: Vec::new(),
            status_writes: 0,
            policies: BTreeMap::new(),
            objects: BTreeMap::new(),
            watched: Vec::new(),
            version: 0,
        };
        world.serve(kinds);
        world
    }

    pub(crate) fn serve(&mut self, kinds: impl IntoIterator<Item = Kind>) {
        self.engine.set_served(serving(kinds));
        self.sync_watches();
    }

    fn sync_watches(&mut self) {
        let before = std::mem::replace(&mut self.watched, self.engine.watched().cloned().collect());
        for watched in self.watched.clone().into_iter().filter(|watched| !before.contains(watched)) {
            let keys: Vec<_> = self.objects.keys().filter(|(kind, _)| *kind == watched.kind).cloned().collect();
            keys.into_iter().for_each(|(kind, key)| self.deliver(kind, key));
            self.engine.set_view(watched.kind, Name::default(), View::Following);
        }
    }

    fn deliver(&mut self, kind: Kind, key: Key) {
        let Some(watched) = self.watched.iter().find(|watched| watched.kind == kind) else { return };
        let object = self.objects.get(&(kind, key.clone()));
        match object.and_then(|object| Record::read(kind, &watched.reader, Ok(document(object)))) {
            Some(record) => self.engine.store(kind, record),
            None => self.engine.remove(kind, &key),
        }
    }

    /// Stores an object. `name` may be `namespace/name`.
    pub(crate) fn put(&mut self, kind: Kind, name: &str, object: Value) {
        self.version += 1;
        let (namespace, name) = name.split_once('/').unwrap_or(("team", name));
        let uid = format!("{}-{namespace}-{name}", kind.definition_name());
        let metadata =
            json!({"namespace": namespace, "name": name, "uid": uid, "resourceVersion": self.version.to_string()});
        self.objects.insert((kind, Key::new(namespace, name)), with(object, json!({"metadata": metadata})));
        self.deliver(kind, Key::new(namespace, name));
    }

    pub(crate) fn remove(&mut self, kind: Kind, name: &str) {
        self.objects.remove(&(kind, Key::new("team", name)));
        self.deliver(kind, Key::new("team", name));
    }

    pub(crate) fn policy(&mut self, name: &str, spec: Value) {
        self.version += 1;
        let metadata = json!({"name": name, "uid": name, "generation": self.version});
        let status = self.policies.get(name).map(|policy| policy["status"].clone());
        self.policies.insert(name.into(), json!({"metadata": metadata, "spec": spec, "status": status}));
        self.engine.store_policy(Policy::read(Ok(document(&self.policies[name]))));
        self.sync_watches();
    }

    pub(crate) fn remove_policy(&mut self, name: &str) {
        self.policies.remove(name);
        self.engine.remove_policy(name);
        self.sync_watches();
    }

    pub(crate) fn namespace(&mut self, name: &str, labels: Value) {
        self.engine.set_namespace(name.into(), Some(serde_json::from_value(labels).unwrap()));
        self.engine.set_view(NAMESPACE, Name::default(), View::Following);
    }

    /// Advances the clock to `second`, waking the engine only at the times that it asks for.
    pub(crate) fn run_until(&mut self, second: i64) -> &mut Self {
        loop {
            let can_start = |namespace: &Name| self.full_namespace != Some(namespace.as_str());
            let (actions, next) = self.engine.step(Clock { now: self.now, skew: self.skew }, &can_start);
            assert!(next.is_none_or(|next| next > self.now), "a timer lies in the past");
            if !actions.is_empty() {
                actions.into_iter().for_each(|action| self.execute(action));
            } else if let Some(next) = next.filter(|next| *next <= at(second)) {
                self.now = next;
            } else {
                self.now = at(second);
                return self;
            }
        }
    }

    fn execute(&mut self, action: Action) {
        match action {
            Action::Delete(deletion) => {
                let (kind, target) = (deletion.kind, deletion.target.clone());
                self.deletes.push((self.now, deletion));
                let outcome = self.answers.get(&*target.key.name).copied().unwrap_or(Outcome::Stored);
                self.engine.complete_delete(&target.uid, outcome, "403: no".into(), self.now);
                let Some(object) = self.objects.get_mut(&(kind, target.key.clone())) else { return };
                match outcome {
                    Outcome::Stored if object["metadata"]["finalizers"].is_array() => {
                        object["metadata"]["deletionTimestamp"] = json!(self.now.to_string());
                    }
                    Outcome::Stored => drop(self.objects.remove(&(kind, target.key.clone()))),
                    _ => return,
                }
                self.deliver(kind, target.key);
            }
            Action::WouldDelete(deletion) => self.would_delete.push(deletion),
            Action::Gone(deletion) => self.gone.push(deletion),
            Action::ConfirmPolicies => {
                let listed = self.policies.values().map(|it| document(it).metadata).map(|it| (it.uid, it.generation));
                self.engine.confirm_policies(Some(listed.collect()), self.now);
            }
            Action::WriteStatus(write) => {
                let Change::MergeStatus(status) = write.change else { unreachable!() };
                self.status_writes += 1;
                let policy = self.policies.get_mut(&*write.target.key.name).unwrap();
                policy["status"] = status;
                self.engine.store_policy(Policy::read(Ok(document(policy))));
                self.engine.complete_status_write(&write.target, Outcome::Stored);
            }
            Action::EmitEvent(event) => self.events.push(event),
            Action::PublishCounts(_) => {}
        }
    }

    /// Each delete that was sent, as the object's name and the second.
    pub(crate) fn deleted(&self) -> Vec<(&str, i64)> {
        self.deletes.iter().map(|(time, it)| (&*it.target.key.name, time.duration_since(at(0)).as_secs())).collect()
    }

    /// Each Event, as the object's name and the reason.
    pub(crate) fn event_reasons(&self) -> Vec<(&str, &str)> {
        self.events.iter().map(|event| (&*event.about.name, &*event.reason)).collect()
    }

    pub(crate) fn status(&self, policy: &str) -> &Value {
        &self.policies[policy]["status"]
    }

    pub(crate) fn kind_state(&self, policy: &str, kind: &str) -> &Value {
        &self.status(policy)["kinds"].as_array().unwrap().iter().find(|it| it["kind"] == kind).unwrap()["state"]
    }

    /// Runs with one object, and returns the second at which it is deleted and the reasons of its Events.
    pub(crate) fn run_with_object(mut self, kind: Kind, object: Value) -> (Option<i64>, Vec<String>) {
        self.put(kind, "it", object);
        self.run_until(LONG_AFTER);
        assert!(self.deletes.len() <= 1);
        (self.deleted().first().map(|(_, second)| *second), self.events.into_iter().map(|it| it.reason).collect())
    }

    pub(crate) fn under(spec: Value) -> Self {
        let mut world = Self::new();
        world.policy("main", spec);
        world
    }
}

pub(crate) fn goes_at(second: i64) -> (Option<i64>, Vec<String>) {
    (Some(second), vec![])
}

pub(crate) fn stays(reasons: &[&str]) -> (Option<i64>, Vec<String>) {
    (None, reasons.iter().map(|reason| (*reason).to_owned()).collect())
}
