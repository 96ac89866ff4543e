//! Kueue's Configuration file.

mod admission_fair_sharing;
mod error;
mod resources;
mod section;

use std::collections::BTreeMap;

use berth_admission::{AdmissionSettings, PodsReady};
use berth_api::batch::JOB;
use berth_api::meta::{Kind, KindInfo, LabelSelector};
use berth_core::selector;
use berth_integrations::all_namespaces_but;
use berth_integrations::registry::{GATED_KINDS, GRANTED_KINDS, JOB_KINDS};

pub use self::error::ConfigError;
use self::section::Section;
use crate::settings::Settings;

const API_VERSION: &str = "config.kueue.x-k8s.io/v1beta2";

/// The keys that configure only Kueue's own process, and that berth ignores.
const PROCESS_KEYS: [&str; 10] = [
    "clientConnection",
    "controller",
    "health",
    "internalCertManagement",
    "leaderElection",
    "metrics",
    "pprofBindAddress",
    "tls",
    "visibilityServer",
    "webhook",
];

const PODS_READY_GATE: &str = "DisableWaitForPodsReady";

/// Kueue's feature gates that change decisions, each with the value that berth always behaves as.
const DECIDING_GATES: [(&str, bool); 21] = [
    ("AdmissionGatedBy", true),
    ("ConcurrentAdmission", false),
    ("FairSharingPreemptWithinNominal", true),
    ("FairSharingPrioritizeNonBorrowing", true),
    ("FinishOrphanedWorkloads", true),
    ("FlavorFungibility", true),
    ("FlavorFungibilityPreserveScanProgress", true),
    ("HierarchicalCohorts", true),
    ("LendingLimit", true),
    ("LocalQueueDefaulting", true),
    ("ManagedJobsNamespaceSelectorAlwaysRespected", true),
    ("ObjectRetentionPolicies", true),
    ("PartialAdmission", true),
    ("PrioritizePreemptorWorkloads", false),
    ("PriorityBoost", false),
    ("PrioritySortingWithinCohort", true),
    ("ReclaimablePods", true),
    ("RecomputeAssignmentUponPreemptionTargetsOverlap", false),
    ("SchedulerTimestampPreemptionBuffer", false),
    ("ShortWorkloadNames", false),
    ("WorkloadPriorityClassDefaulting", false),
];

/// A Configuration file, as berth understands it.
#[derive(Debug)]
pub struct Configuration {
    pub settings: Settings,
    /// The keys and entries of the file that have no effect in berth.
    pub ignored: Vec<String>,
}

impl Configuration {
    pub fn parse(yaml: &str) -> Result<Self, ConfigError> {
        let fields =
            serde_saphyr::from_str(yaml).map_err(|error| ConfigError::Syntax(error.without_snippet().to_string()))?;
        let mut file = Section { path: String::new(), fields };
        for (key, expected) in [("apiVersion", API_VERSION), ("kind", "Configuration")] {
            if file.take::<String>(key)?.as_deref() != Some(expected) {
                return Err(file.invalid(key, format!("must be {expected}")));
            }
        }
        let ignored = PROCESS_KEYS.into_iter().filter(|key| file.fields.remove(*key).is_some());
        let mut read = Self { settings: Settings::default(), ignored: ignored.map(str::to_owned).collect() };
        file.within("waitForPodsReady", |section| read.pods_ready(section))?;
        file.within("fairSharing", |section| read.fair_sharing(section))?;
        file.within("resources", |section| resources::read(section, &mut read.settings))?;
        file.within("admissionFairSharing", |section| {
            admission_fair_sharing::read(section).map(|it| read.settings.admission.admission_fair_sharing = Some(it))
        })?;
        file.within("objectRetentionPolicies", |section| {
            section.within("workloads", |section| {
                section.duration("afterFinished").map(|time| read.settings.admission.keep_finished_for = time)
            })
        })?;
        read.managed_jobs(&mut file)?;
        read.feature_gates(&mut file)?;
        file.finish().map(|()| read)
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
        let key = "managedJobsNamespaceSelector";
        file.within(key, |section| {
            settings.managed_namespaces = Some(LabelSelector {
                match_labels: section.take("matchLabels")?.unwrap_or_default(),
                match_expressions: section.take("matchExpressions")?.unwrap_or_default(),
            });
            Ok(())
        })?;
        settings
            .managed_namespaces
            .iter()
            .try_for_each(selector::validate)
            .map_err(|problem| file.invalid(key, problem))?;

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
        // Kueue's default file lists every framework, so one that berth lacks is ignored and is not an error.
        let known = JOB_KINDS.iter().map(|it| it.framework).chain(GATED_KINDS.iter().map(|it| it.framework));
        let lacking = frameworks.iter().filter(|name| !known.clone().any(|it| it == **name));
        self.ignored.extend(lacking.map(|name| format!("integrations.frameworks: {name}")));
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

    fn feature_gates(&mut self, file: &mut Section) -> Result<(), ConfigError> {
        for (gate, on) in file.take::<BTreeMap<String, bool>>("featureGates")?.unwrap_or_default() {
            match DECIDING_GATES.iter().find(|(name, _)| *name == gate) {
                None if gate == PODS_READY_GATE => drop(self.settings.admission.pods_ready.take_if(|_| on)),
                None => self.ignored.push(format!("featureGates.{gate}")),
                Some((_, fixed)) if on == *fixed => {}
                Some(_) => return Err(ConfigError::Unsupported(format!("featureGates.{gate}: {on}"))),
            }
        }
        Ok(())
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

/// Checks one `Name=value` of Kueue's flag `--feature-gates`. The error says how berth would decide otherwise.
pub fn compare_feature_gate(settings: &Settings, assignment: &str) -> Result<(), String> {
    let (gate, value) = assignment.split_once('=').unwrap_or((assignment, ""));
    // These are the spellings that Go's `strconv.ParseBool` takes.
    let is_on = match value.trim() {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => true,
        "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
        _ => return Err("it cannot be read as a gate that is true or false".into()),
    };
    let own = match gate.trim() {
        PODS_READY_GATE if is_on == settings.admission.pods_ready.is_none() => return Ok(()),
        PODS_READY_GATE => return Err(format!("set featureGates.{PODS_READY_GATE} to {is_on} in quota.config")),
        "AllAlpha" => Some(false),
        "AllBeta" => Some(true),
        gate => DECIDING_GATES.iter().find(|(name, _)| *name == gate).map(|(_, fixed)| *fixed),
    };
    match own {
        Some(own) if own != is_on => Err(format!("berth always decides as if it were {own}")),
        _ => Ok(()),
    }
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
            integrations: {frameworks: [batch/job, example.com/job]}\n\
            featureGates: {PartialAdmission: true, TLSOptions: true}\n\
            health: {healthProbeBindAddress: ':8081'}";
        let Configuration { settings, ignored } = parse(body).unwrap();
        let rules = settings.admission.pods_ready.unwrap();
        assert_eq!(
            (rules.recovery_timeout, rules.requeues_by),
            (Some(SignedDuration::from_mins(5)), RequeueTimestamp::Creation)
        );
        assert!(settings.admission.blocks_admission() && settings.jobs.kinds == [JOB]);
        assert_eq!(settings.admission.fair_strategies, [FairStrategy::LessThanInitialShare]);
        assert_eq!(settings.admission.resources.excluded_prefixes, ["example.com"]);
        assert_eq!(settings.admission.keep_finished_for, Some(SignedDuration::from_hours(1)));
        assert_eq!(ignored, ["health", "integrations.frameworks: example.com/job", "featureGates.TLSOptions"]);
        assert_eq!(parse("featureGates: {DisableWaitForPodsReady: true}").unwrap().settings.admission.pods_ready, None);
    }

    #[test]
    fn kueues_flag_is_compared_with_how_berth_decides() {
        let timed = Settings::default();
        let untimed = parse("featureGates: {DisableWaitForPodsReady: true}").unwrap().settings;
        for (settings, assignment, expected) in [
            (&timed, "DisableWaitForPodsReady=true", Some("to true in quota.config")),
            (&untimed, " DisableWaitForPodsReady = 1", None),
            (&untimed, "DisableWaitForPodsReady=false", Some("to false in quota.config")),
            (&timed, "PartialAdmission=False", Some("as if it were true")),
            (&timed, "PartialAdmission=true", None),
            (&timed, "AllAlpha=true", Some("as if it were false")),
            (&timed, "TLSOptions=false", None),
            (&timed, "$(GATES)", Some("true or false")),
        ] {
            let said = compare_feature_gate(settings, assignment).err();
            assert_eq!(said.is_some(), expected.is_some(), "{assignment}");
            assert!(said.unwrap_or_default().ends_with(expected.unwrap_or_default()), "{assignment}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_named() {
        for (body, expected) in [
            ("multiKueue: {}", "multiKueue is not supported"),
            ("admissionFairSharing: {resourceWeights: {cpu: -1}}", "resourceWeights.cpu: must not be negative"),
            ("admissionFairSharing: {usageHalfLifeTime: -1h}", "admissionFairSharing.usageHalfLifeTime: "),
            (
                "objectRetentionPolicies: {workloads: {afterDeactivatedByKueue: 1h}}",
                "workloads.afterDeactivatedByKueue is not",
            ),
            ("featureGates: {PartialAdmission: false}", "featureGates.PartialAdmission: false is not supported"),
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
