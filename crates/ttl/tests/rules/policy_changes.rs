//! Tests of the hold after a policy changes. One policy deletes every Job and another protects some, and they are
//! created and removed one request at a time.

use berth_api::Name;
use berth_api::batch::JOB;
use berth_api::cleanup::CLEANUP_POLICY;
use berth_core::view::View;
use serde_json::{Value, json};

use crate::world::*;

fn sweep() -> Value {
    json!({"afterSucceeded": "0"})
}

fn protect(app: &str) -> Value {
    json!({"priority": 1, "selector": {"matchLabels": {"app": app}}})
}

fn job_of(app: &str, finished: i64) -> Value {
    labelled(ended("Complete", finished), json!({"app": app}))
}

fn settled() -> World {
    let mut world = World::under(sweep());
    world.policy("protect", protect("precious"));
    world.put(JOB, "precious", job_of("precious", -DAY));
    world.run_until(100);
    world
}

#[test]
fn nothing_is_deleted_between_the_steps_of_one_change() {
    type Step = fn(&mut World);
    let first_steps: [Step; 4] = [
        |world| world.remove_policy("protect"),
        |world| world.policy("protect", protect("other")),
        |world| world.policy("protect", with(protect("precious"), json!({"dryRun": true}))),
        |world| world.policy("main", with(sweep(), json!({"priority": 2}))),
    ];
    let second_steps: [Step; 2] = [
        |world| world.remove_policy("main"),
        |world| world.policy("successor", with(protect("precious"), json!({"priority": 3}))),
    ];
    for (first, second) in first_steps.into_iter().flat_map(|first| second_steps.map(|second| (first, second))) {
        let mut world = settled();
        first(&mut world);
        assert_eq!(world.run_until(109).status("main")["holds"], json!([{"reason": "PoliciesSettling", "count": 1}]));
        second(&mut world);
        assert_eq!(world.run_until(DAY).deleted(), []);

        let mut world = settled();
        first(&mut world);
        assert_eq!(world.run_until(DAY).deleted(), [("precious", 110)], "the first step alone takes effect");
    }
}

#[test]
fn the_policy_that_protects_may_be_made_last() {
    let mut world = World::new();
    world.put(JOB, "precious", job_of("precious", -DAY));
    world.put(JOB, "plain", job_of("plain", -DAY));
    world.run_until(100).policy("main", sweep());
    world.run_until(109).policy("protect", protect("precious"));
    assert_eq!(world.run_until(DAY).deleted(), [("plain", 110)]);
}

#[test]
fn a_start_or_a_new_term_may_fall_between_two_steps() {
    let mut started = World::unlisted(settings(), [JOB]);
    started.policy("main", sweep());
    started.put(JOB, "precious", job_of("precious", -DAY));
    started.run_until(100).engine.set_view(CLEANUP_POLICY, Name::default(), View::Following);
    let mut elected = settled();
    elected.remove_policy("protect");
    elected.engine.begin_term();
    for mut world in [started, elected] {
        world.put(JOB, "own", annotated(job_of("plain", 0), "0"));
        world.run_until(109).remove_policy("main");
        assert_eq!(world.run_until(DAY).deleted(), [("own", 100)]);
    }
}

#[test]
fn a_history_is_not_filled_by_what_has_just_lost_its_protection() {
    let mut world = World::under(json!({"historyLimit": {"succeeded": 1}}));
    world.policy("protect", protect("precious"));
    world.put(JOB, "older", job_of("plain", -9));
    world.put(JOB, "newer", job_of("precious", -1));
    world.run_until(100).remove_policy("protect");
    world.run_until(109).remove_policy("main");
    assert_eq!(world.run_until(DAY).deleted(), []);
}

#[test]
fn a_policy_that_keeps_changing_holds_only_what_it_selects() {
    let mut world = settled();
    world.put(JOB, "plain", job_of("plain", 120));
    for second in 101..150 {
        world.run_until(second).policy("restless", with(protect("other"), json!({"priority": second})));
        world.policy("trial", json!({"dryRun": true, "priority": second}));
    }
    assert_eq!(world.deleted(), [("plain", 120)]);
}
