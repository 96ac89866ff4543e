//! Reviews the pods of namespaces that are closed to work outside quota.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use berth_api::Name;
use berth_api::cluster::NAMESPACE;
use berth_api::frameworks::POD;
use berth_api::kueue::{WORKLOAD, Workload};
use berth_api::meta::{Key, MetadataOnly};
use berth_api::review::{AdmissionRequest, Reviewed};
use berth_quota_rules::outside::{
    Closure, CurrentSlices, Entry, Occupants, PodReview, PodUse, RequestingPod, has_handed_over,
};
use berth_runtime::{ApiError, Client, Source};
use berth_workload::record::WorkloadRecord;
use berth_workload::resource_rules::ResourceRules;
use jiff::{SignedDuration, Timestamp};
use prometheus::IntCounterVec;
use serde_json::json;

/// The path at which the API server asks.
pub(crate) const PATH: &str = "/closed-namespace";
/// The pause between two lists, while it is in doubt whether a pod set is full.
const PAUSE: Duration = Duration::from_millis(250);
/// How long a review waits for that doubt to clear. The API server waits for 10 s.
const PATIENCE: SignedDuration = SignedDuration::from_secs(5);

/// The occupants of the pod sets of one name in one namespace. The lock makes their reviews take turns.
type SharedOccupants = Arc<tokio::sync::Mutex<Occupants>>;

/// The reviewer of pods in closed namespaces. It reads from the API server, since a pod may be newer than any watch.
pub(crate) struct ClosedNamespaces {
    client: Client,
    rules: Arc<ResourceRules>,
    /// By namespace and label selector.
    occupants: Mutex<HashMap<(Name, String), SharedOccupants>>,
}

impl ClosedNamespaces {
    pub(crate) fn new(client: Client, rules: Arc<ResourceRules>) -> Self {
        Self { client, rules, occupants: Mutex::default() }
    }

    /// Answers an AdmissionReview, and counts it in `reviews`.
    pub(crate) async fn review(&self, request: &AdmissionRequest, reviews: &IntCounterVec) -> String {
        let (result, status) = match self.denial(request).await {
            Ok(None) => ("allowed", None),
            Ok(Some(why)) => ("denied", Some(json!({"code": 403, "message": why}))),
            Err(error) => {
                let message = format!("berth cannot tell whether the pod is under quota: {error}");
                ("failed", Some(json!({"code": 500, "message": message})))
            }
        };
        reviews.with_label_values(&[result]).inc();
        let response = json!({"uid": request.uid, "allowed": status.is_none(), "status": status});
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string()
    }

    /// Why the pod of a request is denied, or `None` if it is allowed.
    async fn denial(&self, request: &AdmissionRequest) -> Result<Option<String>, ApiError> {
        let asked_at = Timestamp::now();
        let namespace = self.client.get::<MetadataOnly>(NAMESPACE, &Key::clusterwide(&request.namespace)).await?;
        let Some(closure) = namespace.and_then(|it| Closure::of(&it.metadata, &self.rules)) else { return Ok(None) };
        let unreadable = |why| Ok(Some(format!("berth cannot read this pod: {why}")));
        let (mut pod, stored) = match read(request) {
            Ok(versions) => versions,
            Err(why) => return unreadable(why),
        };
        self.pass_to_successors(std::slice::from_mut(&mut pod)).await?;
        let review = match PodReview::of(&pod, stored.as_ref(), &closure) {
            Ok(Some(review)) => review,
            Ok(None) => return Ok(None),
            Err(why) => return unreadable(why),
        };
        let workload = match review.workload_to_read() {
            Some(key) => self.workload(&key).await?,
            None => None,
        };
        if let Err(why) = review.check(workload.as_ref(), 0) {
            return Ok(Some(why));
        }
        if review.is_counted_at_its_gate(workload.as_ref()) {
            return Ok(None);
        }

        let source = Source {
            namespace: request.namespace.clone(),
            label_selector: Some(review.sibling_selector()),
            field_selector: Some(PodUse::FIELD_SELECTOR.into()),
            ..Source::all(POD)
        };
        let shared = self.occupants_of((request.namespace.clone(), review.sibling_selector()));
        let mut listed_since = asked_at;
        loop {
            let mut occupants = shared.lock().await;
            let mut entry = occupants.ask(&review, workload.as_ref(), listed_since);
            if entry == Entry::NeedsList {
                let listed_at = Timestamp::now().max(listed_since);
                let mut pods = self.client.list_with(&source, |_| {}).await?;
                self.pass_to_successors(&mut pods).await?;
                occupants.store_list(&pods, &closure, listed_at);
                entry = occupants.ask(&review, workload.as_ref(), listed_since);
            }
            match entry {
                Entry::Allowed if request.dry_run => return Ok(None),
                Entry::Allowed => {
                    occupants.note_allowed(&review, Timestamp::now());
                    return Ok(None);
                }
                Entry::Denied(why) => return Ok(Some(why)),
                Entry::InDoubt(why) if Timestamp::now().duration_since(asked_at) > PATIENCE => return Ok(Some(why)),
                Entry::InDoubt(_) | Entry::NeedsList => drop(occupants),
            }
            listed_since = Timestamp::now();
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn workload(&self, key: &Key) -> Result<Option<WorkloadRecord>, ApiError> {
        Ok(self.client.get::<Workload>(WORKLOAD, key).await?.map(WorkloadRecord::from))
    }

    /// Puts the pods whose Workload has handed over under its successor.
    async fn pass_to_successors(&self, pods: &mut [RequestingPod]) -> Result<(), ApiError> {
        let predecessors: BTreeSet<_> = pods.iter().filter_map(RequestingPod::predecessor).collect();
        let mut handed_over = BTreeSet::new();
        for key in predecessors {
            if has_handed_over(self.workload(&key).await?.as_ref()) {
                handed_over.insert(key);
            }
        }
        let passing: Vec<_> =
            pods.iter_mut().filter(|pod| pod.predecessor().is_some_and(|it| handed_over.contains(&it))).collect();
        let mut slices = CurrentSlices::default();
        if let Some(pod) = passing.iter().find(|pod| pod.is_of_elastic_job()) {
            let source = Source { namespace: pod.metadata.namespace.clone(), ..Source::all(WORKLOAD) };
            let workloads: Vec<Workload> = self.client.list_with(&source, |_| {}).await?;
            slices = CurrentSlices::among(workloads.into_iter().map(WorkloadRecord::from).collect::<Vec<_>>().iter());
        }
        passing.into_iter().for_each(|pod| pod.pass_to_successor(&slices));
        Ok(())
    }

    /// The occupants under a key. Those that no review uses or could use are dropped on the way.
    fn occupants_of(&self, key: (Name, String)) -> SharedOccupants {
        let (mut all, now) = (self.occupants.lock().unwrap_or_else(PoisonError::into_inner), Timestamp::now());
        all.retain(|_, it| Arc::strong_count(it) > 1 || it.try_lock().is_ok_and(|it| !it.is_outdated(now)));
        all.entry(key).or_default().clone()
    }
}

/// The pod of a request, and for an update its stored version.
fn read(request: &AdmissionRequest) -> Result<(RequestingPod, Option<RequestingPod>), String> {
    let parse = |object: &Reviewed| serde_json::from_str::<RequestingPod>(object.text()).map_err(|it| it.to_string());
    let mut pod = parse(request.object.as_ref().ok_or("the review has no object")?)?;
    pod.metadata.namespace = request.namespace.clone();
    Ok((pod, request.old_object.as_ref().map(parse).transpose()?))
}
