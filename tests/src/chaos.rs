//! Short runs of `cargo xtask chaos`, and the proof that its checker can fail.

use anyhow::Result;
use berth_testbed::chaos::{Fault, Options, Safeguard, run};

use crate::assert_refused;

#[test]
fn the_promises_hold_under_faults() -> Result<()> {
    for (seed, outage) in [(1, "restart"), (2, "restore")] {
        let report = run(&format!("chaos-{seed}"), &Options { seed, faults: 40, only: None, without: None })?;
        assert_eq!((report.faults.values().sum::<usize>(), report.faults[outage]), (40, 1));
        let of_gates = ["pods of groups started", "single pods started", "placed pods started", "placements"];
        let of_others = ["reservations", "pods of queued jobs", "clean-ups", "eviction tasks removed", "usage writes"];
        for what in of_gates.into_iter().chain(of_others) {
            assert!(report.seen.contains_key(what), "seed {seed} gave no {what} to check");
        }
    }
    Ok(())
}

#[test]
fn without_preconditions_a_promise_breaks() {
    let options =
        Options { seed: 3, faults: 400, only: Some(Fault::LateWrites), without: Some(Safeguard::Preconditions) };
    assert_refused(run("chaos-preconditions", &options), ", at revision ");
}

#[test]
fn without_the_catch_up_after_an_election_quota_is_handed_out_twice() {
    let options = Options { seed: 4, faults: 400, only: Some(Fault::StaleTakeover), without: Some(Safeguard::CatchUp) };
    assert_refused(run("chaos-catch-up", &options), "Over-admission");
}
