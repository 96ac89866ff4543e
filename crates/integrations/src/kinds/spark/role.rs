//! The driver or the executors of a SparkApplication, as a pod template.

use berth_api::meta::Labels;
use berth_api::{Document, Name};
use berth_core::json::{append, items, object};
use berth_core::quantity::Quantity;
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// The prefix of the volumes that Spark mounts by itself, as scratch space.
const LOCAL_DIR_PREFIX: &str = "spark-local-dir-";

/// One role, with the settings of the application that bear on it.
pub(super) struct Role {
    pub name: &'static str,
    /// The role's own fields, such as `spec.driver`.
    pub fields: Value,
    pub cores: Option<u32>,
    pub gpu: Option<Gpu>,
    pub conf: Labels,
    pub language: Name,
    pub memory_overhead_factor: Option<String>,
    volumes: Vec<Value>,
    shared_node_selector: Labels,
}

#[derive(Deserialize)]
pub(super) struct Gpu {
    pub name: String,
    pub quantity: i64,
}

impl Role {
    /// The error names the field that has the wrong type.
    pub(super) fn read(job: &Document, name: &'static str) -> Result<Self, String> {
        let path = |field: &str| format!(".spec.{name}.{field}");
        for field in ["coreRequest", "coreLimit", "memory", "memoryLimit", "memoryOverhead"] {
            job.get::<String>(&path(field))?;
        }
        for field in ["labels", "annotations", "nodeSelector"] {
            job.get::<Labels>(&path(field))?;
        }
        for field in ["sidecars", "initContainers", "tolerations", "template.spec.containers"] {
            job.get::<Vec<Map<String, Value>>>(&path(field))?;
        }
        Ok(Self {
            name,
            fields: job.or_default(&format!(".spec.{name}"))?,
            cores: job.get(&path("cores"))?,
            gpu: job.get::<Gpu>(&path("gpu"))?.filter(|gpu| !gpu.name.is_empty() && gpu.quantity > 0),
            conf: job.or_default(".spec.sparkConf")?,
            language: job.or_default(".spec.type")?,
            memory_overhead_factor: job.get::<String>(".spec.memoryOverheadFactor")?.filter(|text| !text.is_empty()),
            volumes: job.or_default(".spec.volumes")?,
            shared_node_selector: job.or_default(".spec.nodeSelector")?,
        })
    }

    /// An entry of `spec.sparkConf`. The error says that `parse` does not take it.
    pub(super) fn setting<T>(&self, key: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
        let invalid = |text| format!("{key} in spec.sparkConf is {text:?}, which is not a valid value");
        self.conf.get(key).map(|text| parse(text.trim()).ok_or_else(|| invalid(text))).transpose()
    }

    pub(super) fn container_name(&self) -> String {
        format!("spark-kubernetes-{}", self.name)
    }

    /// The template that Kueue builds. It leaves out most of the role's `template`, and all that Spark works out itself.
    pub(super) fn kueues_template(&self) -> Value {
        let own = &self.fields["template"]["metadata"];
        let mut template = json!({"metadata": {}, "spec": {"containers": [self.main_container()]}});
        for field in ["labels", "annotations"] {
            for entries in [&own[field], &self.fields[field]].into_iter().filter_map(Value::as_object) {
                object(&mut template, &["metadata", field]).extend(entries.clone());
            }
        }
        let spec = &mut template["spec"];
        self.add_containers(spec);
        for field in ["nodeSelector", "affinity", "tolerations", "priorityClassName"] {
            if !self.fields[field].is_null() {
                spec[field] = self.fields[field].clone();
            }
        }
        let volumes: Vec<_> =
            self.volumes.iter().filter(|it| self.mounts().any(|mount| mount["name"] == it["name"])).collect();
        if !volumes.is_empty() {
            spec["volumes"] = json!(volumes);
        }
        template
    }

    fn main_container(&self) -> Value {
        let mut container = json!({"name": self.container_name(), "resources": {}});
        for (field, list, resource) in [
            ("coreRequest", "requests", "cpu"),
            ("coreLimit", "limits", "cpu"),
            ("memory", "requests", "memory"),
            ("memoryLimit", "limits", "memory"),
        ] {
            let Some(text) = self.fields[field].as_str() else { continue };
            let quantity = if resource == "memory" { as_quantity(text) } else { text.parse().ok() };
            // An invalid amount is reported under its field's name. Here it would keep the Workload from being stored.
            if let Some(quantity) = quantity.filter(|quantity| !quantity.is_negative()) {
                container["resources"][list][resource] = json!(quantity.to_string());
            }
        }
        if let Some(Gpu { name, quantity }) = &self.gpu {
            container["resources"]["limits"][name] = json!(quantity.to_string());
        }
        if self.mounts().next().is_some() {
            container["volumeMounts"] = self.mounts().cloned().collect();
        }
        container
    }

    /// The volume mounts that the operator gives to the main container.
    fn mounts(&self) -> impl Iterator<Item = &Value> {
        items(&self.fields["volumeMounts"]).iter().filter(|mount| {
            mount["name"].as_str().is_some_and(|name| !name.starts_with(LOCAL_DIR_PREFIX))
                && self.volumes.iter().any(|volume| volume["name"] == mount["name"])
        })
    }

    /// Adds the role's sidecars and init containers to a pod's spec, unless it has them already.
    pub(super) fn add_containers(&self, spec: &mut Value) {
        for (field, list) in [("sidecars", "containers"), ("initContainers", "initContainers")] {
            for container in items(&self.fields[field]) {
                let is_same = |other: &Value| ["name", "image"].iter().all(|field| other[field] == container[field]);
                if !items(&spec[list]).iter().any(is_same) {
                    append(spec, list, [container.clone()]);
                }
            }
        }
    }

    /// Adds to Kueue's template what else decides where the pods can run, so that no flavor is chosen against it.
    pub(super) fn add_all_placement(&self, template: &mut Value) {
        let (own, spec) = (&self.fields["template"]["spec"], &mut template["spec"]);
        for field in ["affinity", "priorityClassName", "runtimeClassName", "resourceClaims"] {
            if spec[field].is_null() && !own[field].is_null() {
                spec[field] = own[field].clone();
            }
        }
        if !items(&own["tolerations"]).is_empty() {
            append(spec, "tolerations", items(&own["tolerations"]).iter().cloned());
        }
        let mut node_selector = Labels::deserialize(&own["nodeSelector"]).unwrap_or_default();
        for prefix in
            ["spark.kubernetes.node.selector.".into(), format!("spark.kubernetes.{}.node.selector.", self.name)]
        {
            let selected = |(key, value): (&String, &String)| Some((key.strip_prefix(&prefix)?.into(), value.clone()));
            node_selector.extend(self.conf.iter().filter_map(selected));
        }
        node_selector.extend(self.shared_node_selector.clone());
        for (key, value) in node_selector {
            object(spec, &["nodeSelector"]).entry(key).or_insert(json!(value));
        }
    }
}

/// An amount of memory in Java's notation, such as `512m` or `1g`, or in that of Kubernetes.
pub(super) fn as_quantity(memory: &str) -> Option<Quantity> {
    let lowercase = memory.to_lowercase();
    let amount = lowercase.strip_suffix('b').unwrap_or(&lowercase);
    match amount.strip_suffix(['k', 'm', 'g', 't', 'p']) {
        Some(_) => format!("{}i", amount.to_uppercase()).parse().ok(),
        None => memory.strip_suffix(['b', 'B']).unwrap_or(memory).parse().ok(),
    }
}
