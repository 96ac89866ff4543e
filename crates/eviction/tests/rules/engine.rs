use berth_core::write::Outcome;
use berth_eviction_rules::{Engine, Id, PatchResult};

use crate::*;

fn id() -> Id {
    (revision(0).key, RESOURCE_BINDING)
}

/// Stores a binding with a task for each cluster. Only the task for `old` has expired.
fn store(engine: &mut Engine, version: u32, clusters: &[&str]) -> usize {
    let tasks = clusters.iter().map(|cluster| task(cluster, if *cluster == "old" { -700 } else { 0 }, None)).collect();
    engine.update(id(), binding_under(SAFE, tasks, |_| {}).map(|evictions| (revision(version), Ok(evictions))))
}

fn complete_patch(engine: &mut Engine, outcome: Outcome, second: i64) -> usize {
    let released = matches!(outcome, Outcome::Stored | Outcome::Unknown).then(|| "old".into()).into_iter().collect();
    engine.complete_patch(PatchResult { id: id(), outcome, released, server_message: "422: no".into() }, at(second))
}

#[test]
fn a_refusal_backs_off_even_while_the_binding_keeps_changing() {
    let (mut engine, mut attempts) = (Engine::default(), Vec::new());
    for second in 0..100 {
        store(&mut engine, second, &["old"]);
        if engine.next_patch(at(second.into()), |_| true).is_some() {
            attempts.push(second);
            complete_patch(&mut engine, Outcome::Refused, second.into());
        }
    }
    assert_eq!(attempts, [0, 1, 2, 3, 5, 9, 17, 33, 63, 93]);
    assert_eq!(engine.next_explanations(at(99), |_| true).unwrap().0[0].reason, "PatchFailing");
}

#[test]
fn a_conflict_adds_no_delay_and_a_revision_is_patched_once() {
    let mut engine = Engine::default();
    for version in 0..20 {
        store(&mut engine, version, &["old"]);
        assert!(engine.next_patch(at(0), |_| true).is_some());
        complete_patch(&mut engine, Outcome::Superseded, 0);
        assert!(engine.next_patch(at(0), |_| true).is_none());
    }
}

#[test]
fn only_what_berth_did_not_remove_counts_as_foreign_in_either_order_of_answer_and_watch() {
    for (outcome, expected) in [(Outcome::Stored, 1), (Outcome::Unknown, 1), (Outcome::Superseded, 2)] {
        for is_answered_first in [true, false] {
            let mut engine = Engine::default();
            store(&mut engine, 1, &["old", "young"]);
            engine.next_patch(at(0), |_| true).unwrap();
            let early = if is_answered_first { complete_patch(&mut engine, outcome, 0) } else { 0 };
            let seen = store(&mut engine, 2, &["young"]) + store(&mut engine, 3, &[]);
            let late = if is_answered_first { 0 } else { complete_patch(&mut engine, outcome, 0) };
            assert_eq!(early + seen + late, expected, "{outcome:?} {is_answered_first}");
        }
    }
}

#[test]
fn held_tasks_are_counted_and_explained_once() {
    let mut engine = Engine::default();
    let held = |engine: &Engine| engine.held().values().map(|held| (held.count, held.oldest())).collect::<Vec<_>>();
    for (version, clusters, told) in [(1, &["a"][..], (1, false)), (2, &["a"], (0, true)), (3, &["a", "b"], (1, true))]
    {
        store(&mut engine, version, clusters);
        assert!(engine.next_patch(at(1), |_| true).is_none());
        assert_eq!(
            engine.next_explanations(at(1), |_| true).map(|(events, is_change)| (events.len(), is_change)),
            Some(told)
        );
    }
    assert_eq!((held(&engine), engine.next_time()), (vec![(2, Some(at(0)))], Some(at(600) + TICK)));
    engine.remove(&id());
    assert_eq!((held(&engine), engine.next_time()), (vec![(0, None)], None));
}

#[test]
fn namespaces_take_turns_and_one_without_room_waits_alone() {
    let mut engine = Engine::default();
    for (namespace, name) in [("a", "1"), ("a", "2"), ("b", "1"), ("hanging", "1"), ("z", "1")] {
        let revision = Revision { key: Key::new(namespace, name), ..revision(1) };
        let evictions = binding_under(SAFE, json!([task("old", -700, None)]), |_| {}).unwrap();
        engine.update((revision.key.clone(), RESOURCE_BINDING), Some((revision, Ok(evictions))));
    }
    let mut patched = |full: &str| {
        let patches = std::iter::from_fn(|| engine.next_patch(at(0), |namespace| *namespace != full));
        patches.map(|(_, target, _)| target.key.to_string()).collect::<Vec<_>>()
    };
    assert_eq!(patched("hanging"), ["a/1", "b/1", "z/1", "a/2"]);
    assert_eq!(patched(""), ["hanging/1"]);
}
