//! The cache of verdicts on tokens, and the limits on how many tokens are reviewed.
//!
//! Any pod can send tokens. So refused tokens are cached apart from allowed ones, and scrapers that have been allowed
//! have limits apart from strangers: a flood of bad tokens uses up only what is set aside for strangers.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};

use crate::rate_limiter::RateLimiter;

/// How long an allowed token needs no review, which is also how long a withdrawn right lingers.
const ALLOWED_FOR: Duration = Duration::from_secs(120);
const REFUSED_FOR: Duration = Duration::from_secs(10);
/// How long a scraper is remembered after it was last allowed.
const KNOWN_FOR: Duration = Duration::from_secs(3600);
const MAX_ENTRIES: usize = 256;
const REVIEWS_PER_SECOND: f64 = 2.0;
const REVIEW_BURST: u32 = 10;

/// The hash of a token, which is kept in its place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct TokenDigest([u8; SHA256_OUTPUT_LEN]);

impl TokenDigest {
    pub(super) fn of(token: &str) -> Self {
        let mut bytes = [0; SHA256_OUTPUT_LEN];
        bytes.copy_from_slice(digest(&SHA256, token.as_bytes()).as_ref());
        Self(bytes)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Allowed,
    Unauthenticated,
    Forbidden { user: String },
}

impl Verdict {
    pub(super) fn label(&self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Unauthenticated => "unauthenticated",
            Self::Forbidden { .. } => "forbidden",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Lookup {
    Cached(Verdict),
    /// The token is to be reviewed now.
    Review,
    /// The token needs a review, but there have been too many.
    OverLimit,
}

struct Entry {
    token: TokenDigest,
    peer: IpAddr,
    verdict: Verdict,
    reviewed_at: Instant,
}

pub(super) struct Verdicts {
    /// The allowed tokens, oldest first.
    allowed: VecDeque<Entry>,
    /// The refused tokens, oldest first.
    refused: VecDeque<Entry>,
    known_token_limit: RateLimiter,
    /// The limit for new tokens from an allowed scraper's address. The kubelet replaces a pod's token within the hour.
    known_peer_limit: RateLimiter,
    stranger_limit: RateLimiter,
}

impl Default for Verdicts {
    fn default() -> Self {
        let limit = || RateLimiter::new(REVIEWS_PER_SECOND, Some(REVIEW_BURST));
        Self {
            allowed: VecDeque::new(),
            refused: VecDeque::new(),
            known_token_limit: limit(),
            known_peer_limit: limit(),
            stranger_limit: limit(),
        }
    }
}

impl Verdicts {
    /// Says what to do about a token. [`Lookup::Review`] counts against a limit.
    pub(super) fn look_up(&self, token: TokenDigest, peer: IpAddr, now: Instant) -> Lookup {
        let mut fresh =
            younger_than(&self.allowed, ALLOWED_FOR, now).chain(younger_than(&self.refused, REFUSED_FOR, now));
        if let Some(entry) = fresh.find(|entry| entry.token == token) {
            return Lookup::Cached(entry.verdict.clone());
        }
        let known = || younger_than(&self.allowed, KNOWN_FOR, now);
        let limit = if known().any(|entry| entry.token == token) {
            &self.known_token_limit
        } else if known().any(|entry| entry.peer == peer) {
            &self.known_peer_limit
        } else {
            &self.stranger_limit
        };
        if limit.try_reserve(now) { Lookup::Review } else { Lookup::OverLimit }
    }

    pub(super) fn record(&mut self, token: TokenDigest, peer: IpAddr, verdict: Verdict, now: Instant) {
        self.allowed.retain(|entry| entry.token != token);
        self.refused.retain(|entry| entry.token != token);
        let entries = if verdict == Verdict::Allowed { &mut self.allowed } else { &mut self.refused };
        if entries.len() == MAX_ENTRIES {
            entries.pop_front();
        }
        entries.push_back(Entry { token, peer, verdict, reviewed_at: now });
    }
}

fn younger_than(entries: &VecDeque<Entry>, age: Duration, now: Instant) -> impl Iterator<Item = &Entry> {
    entries.iter().filter(move |entry| now.duration_since(entry.reviewed_at) < age)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const SCRAPER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
    const STRANGER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));

    /// Presents a new bad token every 10 ms for 200 s. Returns how many were reviewed, and when the last came.
    fn flood(verdicts: &mut Verdicts, peer: IpAddr, mut now: Instant) -> (u32, Instant) {
        let mut reviewed = 0;
        for number in 0..20_000 {
            now += Duration::from_millis(10);
            let token = TokenDigest::of(&format!("{peer}-{number}"));
            if verdicts.look_up(token, peer, now) == Lookup::Review {
                verdicts.record(token, peer, Verdict::Unauthenticated, now);
                reviewed += 1;
            }
        }
        (reviewed, now)
    }

    #[test]
    fn a_verdict_lasts_for_its_time_and_a_refusal_replaces_an_allowance() {
        let (mut verdicts, token, mut now) = (Verdicts::default(), TokenDigest::of("a"), Instant::now());
        for (verdict, lasts) in [(Verdict::Allowed, ALLOWED_FOR), (Verdict::Unauthenticated, REFUSED_FOR)] {
            verdicts.record(token, SCRAPER, verdict.clone(), now);
            assert_eq!(verdicts.look_up(TokenDigest::of("b"), SCRAPER, now), Lookup::Review);
            assert_eq!(verdicts.look_up(token, SCRAPER, now + lasts / 2), Lookup::Cached(verdict));
            now += lasts;
            assert_eq!(verdicts.look_up(token, SCRAPER, now), Lookup::Review);
        }
        assert!(verdicts.allowed.is_empty());
    }

    #[test]
    fn a_flood_is_limited_and_locks_out_neither_a_scraper_nor_its_next_token() {
        let (mut verdicts, token, now) = (Verdicts::default(), TokenDigest::of("good"), Instant::now());
        verdicts.record(token, SCRAPER, Verdict::Allowed, now);

        let (reviewed, now) = flood(&mut verdicts, STRANGER, now);
        assert_eq!((reviewed, verdicts.refused.len()), (409, MAX_ENTRIES));
        assert_eq!(verdicts.look_up(TokenDigest::of("next"), STRANGER, now), Lookup::OverLimit);
        assert_eq!(verdicts.look_up(TokenDigest::of("next"), SCRAPER, now), Lookup::Review);

        // Behind a service mesh, every request comes from the same address.
        let (_, now) = flood(&mut verdicts, SCRAPER, now);
        assert_eq!(verdicts.look_up(TokenDigest::of("next"), SCRAPER, now), Lookup::OverLimit);
        assert_eq!(verdicts.look_up(token, SCRAPER, now), Lookup::Review);
    }
}
