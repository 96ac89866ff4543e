//! Kueue's Configuration file.

mod admission_fair_sharing;
mod device_class_mappings;
mod document;
mod error;
mod feature_gates;
mod for_tenants;
mod gate_table;
mod metrics;
mod resources;
mod section;
mod tls;
mod v1beta1;
mod visibility;

use berth_admission::{AdmissionSettings, PodsReady};
use berth_api::batch::JOB;
use berth_api::kueue::KUEUE_LEASE;
use berth_api::meta::{Kind, KindInfo};
use berth_core::tls::TlsOptions;
use berth_integrations::all_namespaces_but;
use berth_integrations::registry::{GATED_KINDS, GRANTED_KINDS, JOB_KINDS};
use serde_json::Value;

pub use self::error::ConfigError;
pub use self::feature_gates::FeatureGates;
pub use self::for_tenants::TenantConfiguration;
use self::gate_table::{
    ADMISSION_FAIR_SHARING, DISABLE_PODS_READY, LOCAL_QUEUE_METRICS, QUOTA_CHECK_STRATEGY, TLS_OPTIONS,
};
use self::section::Section;
pub use self::visibility::VisibilityServer;
use crate::settings::Settings;

const API_VERSION: &str = "config.kueue.x-k8s.io/v1beta2";

/// The keys that configure only Kueue's own process or a MultiKueue manager, and that berth ignores.
const PROCESS_KEYS: [&str; 7] =
    ["clientConnection", "controller", "health", "internalCertManagement", "multiKueue", "pprofBindAddress", "webhook"];

/// The keys that count only while a feature gate is on.
const GATED_KEYS: [(&str, &[&str]); 3] = [
    (ADMISSION_FAIR_SHARING, &["admissionFairSharing"]),
    (QUOTA_CHECK_STRATEGY, &["resources", "quotaCheckStrategy"]),
    (TLS_OPTIONS, &["tls"]),
];

/// A Configuration file, as berth understands it. The default is what holds without a file.
#[derive(Debug, Default)]
pub struct Configuration {
    pub settings: Settings,
    pub tls: TlsOptions,
    pub gates: FeatureGates,
    /// The keys of the file that have no effect in berth.
    pub ignored: Vec<String>,
    pub visibility: VisibilityServer,
    pub for_tenants: TenantConfiguration,
}

impl Configuration {
    /// Reads a Configuration of either version, by itself or from manifests that hold its ConfigMap.
    pub fn parse(yaml: &str) -> Result<Self, ConfigError> {
        let mut file = document::find(yaml)?;
        let fields = file.fields.clone();
        let of_v1beta1 = match file.take::<String>("apiVersion")?.as_deref() {
            Some(API_VERSION) => v1beta1::Remainder::default(),
            Some(v1beta1::API_VERSION) => v1beta1::convert(&mut file)?,
            _ => return Err(file.invalid("apiVersion", format!("must be {API_VERSION} or {}", v1beta1::API_VERSION))),
        };
        let mut read = Self::of_gates_and_process(&mut file)?;
        file.within("visibilityServer", |section| visibility::read(section).map(|server| read.visibility = server))?;
        if !read.gates.allow_visibility() {
            read.visibility = VisibilityServer::Off;
        }
        file.within("waitForPodsReady", |section| read.pods_ready(section))?;
        file.within("fairSharing", |section| read.fair_sharing(section))?;
        file.within("resources", |section| resources::read(section, &mut read.settings))?;
        file.within("admissionFairSharing", |section| {
            admission_fair_sharing::read(section).map(|it| read.settings.admission.admission_fair_sharing = Some(it))
        })?;
        file.within("objectRetentionPolicies", |section| {
            section.within("workloads", |section| {
                read.settings.jobs.keep_deactivated_for = section.duration("afterDeactivatedByKueue")?;
                section.duration("afterFinished").map(|time| read.settings.admission.keep_finished_for = time)
            })
        })?;
        read.managed_jobs(&mut file)?;
        of_v1beta1.check_pod_options(&read.settings.jobs)?;
        file.within("metrics", |section| metrics::read(section, &read.gates, &mut read.settings.metrics))?;
        file.within("tls", |section| tls::read(section).map(|options| read.tls = options))?;
        if of_v1beta1.lacks_pods_ready || read.gates.is_on(DISABLE_PODS_READY) {
            read.settings.admission.pods_ready = None;
        }
        if !read.gates.is_on(LOCAL_QUEUE_METRICS) {
            read.settings.metrics.local_queues = None;
        }
        read.for_tenants = TenantConfiguration::new(fields, read.settings.jobs.clone());
        file.finish().map(|()| read)
    }

    /// Takes the feature gates, the keys that they turn off, and those that concern Kueue's process.
    fn of_gates_and_process(file: &mut Section) -> Result<Self, ConfigError> {
        let mut read = Self { gates: FeatureGates::take(file)?, ..Self::default() };
        read.gates.check()?;
        read.ignored
            .extend(PROCESS_KEYS.into_iter().filter(|key| file.fields.remove(*key).is_some()).map(String::from));
        for (_, path) in GATED_KEYS.into_iter().filter(|(gate, _)| !read.gates.is_on(gate)) {
            let parent = match path {
                [section, _] => file.fields.get_mut(*section).and_then(Value::as_object_mut),
                _ => Some(&mut file.fields),
            };
            if parent.zip(path.last()).and_then(|(fields, last)| fields.remove(*last)).is_some() {
                read.ignored.push(path.join("."));
            }
        }
        // berth has a Lease of its own, and admits nothing while Kueue holds the one that is named here.
        let election: Value = file.take("leaderElection")?.unwrap_or_default();
        read.settings.kueue_lease =
            election["resourceName"].as_str().filter(|it| !it.is_empty() && *it != KUEUE_LEASE).map(String::from);
        Ok(read)
    }

    fn pods_ready(&mut self, section: &mut Section) -> Result<(), ConfigError> {
        let mut rules = PodsReady::default();
        rules.timeout = section.duration("timeout")?.filter(|time| !time.is_zero()).unwrap_or(rules.timeout);
        rules.recovery_timeout =
            section.duration("recoveryTimeout")?.or(Some(rules.timeout)).filter(|time| !time.is_zero());
        rules.blocks_admission = section.take("blockAdmission")?.unwrap_or(rules.blocks_admission);
        section.within("requeuingStrategy", |section| {
            rules.requeues_by = section.take("timestamp")?.unwrap_or(rules.requeues_by);
            rules.backoff_base_seconds = section.take("backoffBaseSeconds")?.unwrap_or(rules.backoff_base_seconds);
            rules.backoff_max_seconds = section.take("backoffMaxSeconds")?.unwrap_or(rules.backoff_max_seconds);
            section.take("backoffLimitCount").map(|count| rules.backoff_limit_count = count)
        })?;
        self.settings.admission.pods_ready = Some(rules);
        Ok(())
    }

    fn fair_sharing(&mut self, section: &mut Section) -> Result<(), ConfigError> {
        let both = AdmissionSettings::default().with_fair_sharing().fair_strategies;
        let listed: Vec<_> = section.take("preemptionStrategies")?.unwrap_or_default();
        if listed.len() > 1 && listed != both {
            return Err(section.invalid("preemptionStrategies", format!("must be one strategy, or {both:?}")));
        }
        self.settings.admission.fair_strategies = if listed.is_empty() { both } else { listed };
        Ok(())
    }

    fn managed_jobs(&mut self, file: &mut Section) -> Result<(), ConfigError> {
        let settings = &mut self.settings.jobs;
        settings.manages_unlabelled_jobs = file.take("manageJobsWithoutQueueName")?.unwrap_or(false);
        if let Some(namespace) = file.take::<String>("namespace")? {
            settings.managed_namespaces = Some(all_namespaces_but(&namespace));
        }
        if let Some(selector) = file.selector("managedJobsNamespaceSelector")? {
            settings.managed_namespaces = Some(selector);
        }

        let mut frameworks: Vec<String> = Vec::new();
        file.within("integrations", |section| {
            settings.copied_labels = section.take("labelKeysToCopy")?.unwrap_or_default();
            for entry in section.take::<Vec<String>>("externalFrameworks")?.unwrap_or_default() {
                let malformed =
                    || section.invalid("externalFrameworks", format!("{entry:?} is not Kind.version.group"));
                let kind = external_kind(&entry).ok_or_else(malformed)?;
                // berth knows its own granted kinds anyway.
                if !GRANTED_KINDS.contains(&kind) && !settings.external_kinds.contains(&kind) {
                    settings.external_kinds.push(kind);
                }
            }
            section.take("frameworks").map(|listed| frameworks = listed.unwrap_or_default())
        })?;
        let known = JOB_KINDS.iter().map(|it| it.framework).chain(GATED_KINDS.iter().map(|it| it.framework));
        if let Some(name) = frameworks.iter().find(|name| !known.clone().any(|it| it == **name)) {
            let problem = format!("{name:?} is not one of {}", known.collect::<Vec<_>>().join(", "));
            return Err(file.invalid("integrations.frameworks", problem));
        }
        let listed = JOB_KINDS.iter().filter(|it| frameworks.iter().any(|name| name == it.framework));
        settings.kinds = if frameworks.is_empty() { vec![JOB] } else { listed.map(|it| it.kind).collect() };
        let gated = GATED_KINDS.iter().filter(|it| frameworks.iter().any(|name| name == it.framework));
        settings.gated_kinds = gated.map(|it| it.kind).collect();
        let is_own = |kind: &&Kind| settings.queues(kind) || GATED_KINDS.iter().any(|it| it.kind == **kind);
        match settings.external_kinds.iter().find(is_own) {
            Some(kind) => Err(file.invalid("integrations.externalFrameworks", format!("{} is built in", kind.name))),
            None => Ok(()),
        }
    }
}

/// The kind that an entry such as `Study.v1.example.com` names. Its resource is the English plural, as in the chart's
/// role.
fn external_kind(entry: &str) -> Option<Kind> {
    let (name, rest) = entry.split_once('.')?;
    let (version, group) = rest.split_once('.')?;
    let is_plain = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let lower = name.to_lowercase();
    let plural = match lower.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'i', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "z", "ch", "sh"].iter().any(|end| lower.ends_with(end)) => format!("{lower}es"),
        _ => format!("{lower}s"),
    };
    entry.split('.').all(is_plain).then(|| KindInfo::discovered(&format!("{group}/{version}"), name, &plural))
}

#[cfg(test)]
mod tests {
    use super::*;
    use berth_admission::{FairStrategy, RequeueTimestamp};
    use berth_integrations::JobSettings;
    use jiff::SignedDuration;

    fn parse(body: &str) -> Result<Configuration, ConfigError> {
        Configuration::parse(&format!("apiVersion: {API_VERSION}\nkind: Configuration\n{body}"))
    }

    #[test]
    fn an_empty_file_has_kueues_defaults() {
        let settings = parse("").unwrap().settings;
        assert_eq!(
            settings,
            Settings {
                jobs: JobSettings { kinds: vec![JOB], gated_kinds: Vec::new(), ..JobSettings::default() },
                ..Settings::default()
            }
        );
        let rules = settings.admission.pods_ready.unwrap();
        assert_eq!(rules.timeout, SignedDuration::from_mins(30));
        assert_eq!([1, 2, 6, 7, u32::MAX].map(|count| rules.backoff(count).as_secs()), [60, 120, 1920, 3600, 3600]);
    }

    #[test]
    fn what_decides_is_read_and_what_concerns_the_process_is_listed() {
        let body = "waitForPodsReady: {timeout: 5m, blockAdmission: true, requeuingStrategy: {timestamp: Creation}}\n\
            fairSharing: {preemptionStrategies: [LessThanInitialShare]}\n\
            resources: {excludeResourcePrefixes: [example.com], transformations: []}\n\
            objectRetentionPolicies: {workloads: {afterFinished: 1h}}\n\
            integrations: {frameworks: [batch/job]}\n\
            featureGates: {PartialAdmission: true, TLSOptions: true}\n\
            health: {healthProbeBindAddress: ':8081'}";
        let Configuration { settings, ignored, .. } = parse(body).unwrap();
        let rules = settings.admission.pods_ready.unwrap();
        assert_eq!(
            (rules.recovery_timeout, rules.requeues_by),
            (Some(SignedDuration::from_mins(5)), RequeueTimestamp::Creation)
        );
        assert!(settings.admission.blocks_admission() && settings.jobs.kinds == [JOB]);
        assert_eq!(settings.admission.fair_strategies, [FairStrategy::LessThanInitialShare]);
        assert_eq!(settings.admission.resources.excluded_prefixes, ["example.com"]);
        assert_eq!(settings.admission.keep_finished_for, Some(SignedDuration::from_hours(1)));
        assert_eq!(ignored, ["health"]);
        assert_eq!(parse("featureGates: {DisableWaitForPodsReady: true}").unwrap().settings.admission.pods_ready, None);
    }

    #[test]
    fn what_cannot_be_honoured_is_named() {
        for (body, expected) in [
            ("admissionFairSharing: {resourceWeights: {cpu: -1}}", "resourceWeights.cpu: must not be negative"),
            ("admissionFairSharing: {usageHalfLifeTime: -1h}", "admissionFairSharing.usageHalfLifeTime: "),
            ("featureGates: {PartialAdmission: false}", "featureGates.PartialAdmission: berth always behaves"),
            ("waitForPodsReady: {timeuot: 5m}", "waitForPodsReady.timeuot is not supported"),
            ("waitForPodsReady: {timeout: soon}", "waitForPodsReady.timeout: expected a duration"),
            (
                "waitForPodsReady: {requeuingStrategy: {backoffLimitCount: -1}}",
                "requeuingStrategy.backoffLimitCount: invalid",
            ),
            ("managedJobsNamespaceSelector: {matchExpressions: [{key: a, operator: in}]}", "Selector: \"in\" is not"),
            ("integrations: {externalFrameworks: [Study.v1]}", "\"Study.v1\" is not Kind.version.group"),
            ("integrations: {externalFrameworks: [Job.v1.batch]}", "externalFrameworks: Job is built in"),
            ("kind: Twice", "not a YAML mapping"),
        ] {
            let said = parse(body).unwrap_err().to_string();
            assert!(said.contains(expected), "{body}: {said}");
        }
    }
}
