//! CEL selectors that berth cannot evaluate, or will not. Those that it can are among the recorded cases.

use berth_testbed::resource_cases::{gpu_slice, gpu_template};

use crate::devices::{claimant, world};
use crate::world::*;

/// Why a Workload with these selectors waits, in a cluster with one slice. `None` if it is admitted.
fn reason(selectors: &[&str], slice: Value) -> Option<String> {
    let mut world = world();
    world.put(slice);
    world.put(gpu_template(TEAM, "picky", 1, selectors));
    world.put(claimant("picky", "picky"));
    world.add(claimant("harmless", "one"));
    assert!(world.admitted().contains(&"harmless"));
    (!world.admitted().contains(&"picky")).then(|| world.why("picky").to_owned())
}

#[track_caller]
fn assert_refused(selector: &str, expected: &str) {
    let why = reason(&[selector], gpu_slice("a", &["large"])).unwrap_or_default();
    let start = berth_core::truncated(selector, 80);
    assert!(why.starts_with("Devices cannot be counted") && why.contains(expected), "{start}: {why}");
}

/// `inner`, inside `depth` copies of what goes before and after it.
fn nested(before: &str, inner: &str, after: &str, depth: usize) -> String {
    format!("{}{inner}{}", before.repeat(depth), after.repeat(depth))
}

#[test]
fn what_berth_cannot_evaluate_is_neither_a_match_nor_a_mismatch() {
    for (selector, expected) in [
        ("", "cannot be parsed"),
        ("device.driver ==", "cannot be parsed"),
        ("true || isURL(device.driver)", "calls isURL"),
        ("'%.999999999f'.format([1.0]) != ''", "calls format"),
        ("google.protobuf.Int64Value{value: 1} == 1", "builds a message"),
        ("device.driver.matches(device.driver)", "not a literal string"),
        ("device.driver.matches('(a{999}){999}')", "has a pattern that is"),
        ("node.name == 'a'", "Undeclared reference"),
        ("device.attributes", "neither true nor false"),
        ("device.attributes + device == device", "fails on device gpu-0 of ResourceSlice a"),
        ("quantity('much').isInteger()", "not a quantity"),
        ("semver('1.0.0').compareTo(quantity('1')) == 0", "fails on device"),
        ("quantity('9e99').add(quantity('9e99')).sub(-9223372036854775808).asInteger() > 0", "it is no integer"),
    ] {
        assert_refused(selector, expected);
    }
}

#[test]
fn a_value_that_berth_cannot_read_fails_only_the_selectors_that_name_it() {
    let mut slice = gpu_slice("a", &["large"]);
    slice["spec"]["devices"][0]["attributes"]["links"] = json!({"strings": ["a", "b"]});
    assert_eq!(reason(&["has(device.attributes['example.com'].model)"], slice.clone()), None);
    let why = reason(&["!has(device.attributes['example.com'].links)"], slice).unwrap();
    assert!(why.contains("cannot read the value of links"), "{why}");
}

#[test]
fn a_deep_selector_is_refused_before_it_exhausts_a_stack() {
    for selector in [
        nested("(", "true", ")", 5000),
        nested("[", "true", "]", 5000),
        nested("", "1", "+1", 5000),
        nested("", "device", ".a", 5000),
        nested("", "device", "[0]", 3000),
        nested("true?true:", "true", "", 1000),
        nested("(", "", "", 10_000),
    ] {
        assert_refused(&selector, "cannot be parsed");
    }
    assert_refused(&nested("[1].all(x, ", "true", ")", 25), "nested too deeply");
    assert_refused(&"true&&".repeat(2000), "longer than");
    for deepest in [nested("dyn(", "true", ")", 30), nested("[1].all(x, ", "x == 1", ")", 18)] {
        assert_eq!(reason(&[&deepest], gpu_slice("a", &["large"])), None);
    }
}

#[test]
fn a_selector_that_takes_much_time_or_memory_is_stopped() {
    let twenty = format!("[{}]", ["1"; 20].join(","));
    let doubling =
        |step: &str| format!("cel.bind(a, 'text', {})", nested(&format!("cel.bind(a, {step}, "), "a == a", ")", 25));
    for selector in [
        nested(&format!("{twenty}.all(x, "), "true", ")", 10),
        format!("{} || true", nested(&format!("{twenty}.exists(x, "), "1 / 0 == 1", ")", 10)),
        doubling("a + a + a + a"),
        doubling("[a, a, a, a]"),
        doubling("{1: a, 2: a, 3: optional.of(a)}"),
        format!("'text'{} != ''", ".replace('', 'a longer text')".repeat(20)),
        format!("'{0}'.split('').join('{0}') != ''", "a".repeat(5000)),
    ] {
        assert_refused(&selector, "it takes too much work");
    }
}

#[test]
fn the_selectors_of_one_template_share_a_limit() {
    let heavy = format!("[{}].all(x, x > 0)", ["1"; 100].join(","));
    let slice = gpu_slice("a", &["small"; 128]);
    let last = "device.attributes['example.com'].model == 'large'";
    assert!(reason(&[&heavy, last], slice.clone()).unwrap().starts_with("Devices missing"));
    let why = reason(&[&heavy, &heavy, &heavy, &heavy, last], slice).unwrap();
    assert!(why.contains("its selectors together take too much work"), "{why}");
}
