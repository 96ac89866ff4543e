//! The names of requests and templates. They are Kueue's, so that each program finds what the other made.

use sha1::{Digest, Sha1};

/// The longest name that is left whole.
const LONGEST_WHOLE: usize = 247;
/// How many attempts are tried in order to recognise a name that has been cut.
const SEARCHED_ATTEMPTS: u32 = 32;

pub(crate) fn request_name(workload: &str, check: &str, attempt: u32) -> String {
    shortened(format!("{workload}-{check}-{attempt}"))
}

pub(crate) fn template_name(request: &str, pod_set: &str) -> String {
    shortened(format!("ppt-{request}-{pod_set}"))
}

/// The attempt of a check that a request is named for. A name that has been cut has lost its number, so it is compared
/// with those of the first attempts, and of the `expected` one.
pub(crate) fn attempt_of(request: &str, workload: &str, check: &str, expected: u32) -> Option<u32> {
    let is_named_so = |attempt: &u32| request_name(workload, check, *attempt) == request;
    match request.len() > LONGEST_WHOLE {
        true => [expected].into_iter().chain(1..=SEARCHED_ATTEMPTS).find(is_named_so),
        false => request.rsplit_once('-')?.1.parse().ok().filter(is_named_so),
    }
}

/// The first hexadecimal digits of a text's SHA-1.
pub(crate) fn digest(text: &str, digits: usize) -> String {
    let all: String = Sha1::digest(text).iter().map(|byte| format!("{byte:02x}")).collect();
    berth_core::truncated(&all, digits).to_owned()
}

fn shortened(name: String) -> String {
    match name.len() > LONGEST_WHOLE {
        true => format!("{}-{}", berth_core::truncated(&name, LONGEST_WHOLE), digest(&name, 5)),
        false => name,
    }
}
