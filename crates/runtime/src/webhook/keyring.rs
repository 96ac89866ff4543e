//! The self-signed certificates that the replicas share, and their rotation.
//!
//! A successor is created halfway through a certificate's life, and served from three quarters on, so that callers have
//! long trusted it by then.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::tls::Credentials;

const LIFETIME_SECONDS: i64 = 365 * 86_400;
/// How far a new certificate is backdated, to allow for an API server whose clock is behind.
const BACKDATING_SECONDS: i64 = 86_400;

/// The certificates that are stored in the Secret, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Keyring(Vec<StoredCertificate>);

/// One certificate with its key and its schedule. The times are in seconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredCertificate {
    hosts: BTreeSet<String>,
    renew_at: i64,
    retire_at: i64,
    expire_at: i64,
    certificate: String,
    key: String,
}

impl Keyring {
    /// The keyring without its unusable certificates, and with a new one if that is due.
    pub(super) fn rotated(&self, hosts: &BTreeSet<String>, now: i64) -> anyhow::Result<Self> {
        let is_usable =
            |it: &&StoredCertificate| now < it.expire_at && it.hosts.is_superset(hosts) && it.load("").is_ok();
        let mut kept: Vec<_> = self.0.iter().filter(is_usable).cloned().collect();
        if kept.last().is_none_or(|newest| newest.renew_at <= now) {
            kept.push(StoredCertificate::make(hosts, now)?);
        }
        Ok(Self(kept))
    }

    pub(super) fn credentials(&self, now: i64) -> Option<Credentials> {
        let served = self.0.iter().find(|it| now < it.retire_at).or(self.0.last())?;
        served.load(&self.0.iter().map(|it| &*it.certificate).collect::<String>()).ok()
    }

    pub(super) fn next_change(&self, now: i64) -> Option<i64> {
        self.0.iter().flat_map(|it| [it.renew_at, it.retire_at, it.expire_at]).filter(|time| *time > now).min()
    }
}

impl StoredCertificate {
    fn make(hosts: &BTreeSet<String>, now: i64) -> anyhow::Result<Self> {
        let time = |seconds: i64| {
            anyhow::Ok(rcgen::date_time_ymd(1970, 1, 1) + std::time::Duration::from_secs(seconds.try_into()?))
        };
        let expire_at = now + LIFETIME_SECONDS;
        let mut parameters = rcgen::CertificateParams::new(hosts.iter().cloned().collect::<Vec<_>>())?;
        (parameters.not_before, parameters.not_after) = (time(now - BACKDATING_SECONDS)?, time(expire_at)?);
        parameters.distinguished_name.push(rcgen::DnType::CommonName, "berth webhook");
        parameters.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
        let key = rcgen::KeyPair::generate()?;
        Ok(Self {
            hosts: hosts.clone(),
            renew_at: now + LIFETIME_SECONDS / 2,
            retire_at: now + LIFETIME_SECONDS / 4 * 3,
            expire_at,
            certificate: parameters.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    fn load(&self, authorities: &str) -> anyhow::Result<Credentials> {
        Credentials::from_pem(&self.certificate, &self.key, authorities.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i64 = 1_800_000_000;

    fn hosts(name: &str) -> BTreeSet<String> {
        BTreeSet::from([name.to_owned()])
    }

    #[test]
    fn over_years_each_certificate_is_trusted_long_before_it_is_served_and_retired_long_before_it_expires() {
        let (mut ring, mut now) = (Keyring::default(), START);
        let mut served = BTreeSet::new();
        while now < START + 5 * LIFETIME_SECONDS {
            ring = ring.rotated(&hosts("a.b.svc"), now).unwrap();
            assert_eq!(ring.rotated(&hosts("a.b.svc"), now).unwrap(), ring);
            let current = ring.0.iter().find(|it| now < it.retire_at).unwrap();
            let age = now - (current.expire_at - LIFETIME_SECONDS);
            assert!(ring.0.len() <= 2 && age <= LIFETIME_SECONDS / 4 * 3);
            if served.insert(current.expire_at) && now > START {
                assert_eq!(age, LIFETIME_SECONDS / 4);
            }
            now = ring.next_change(now).unwrap();
        }
        assert_eq!(served.len(), 10);
    }

    #[test]
    fn one_that_is_expired_damaged_or_for_another_host_is_replaced() {
        let ring = Keyring::default().rotated(&hosts("a"), START).unwrap();
        let damaged = Keyring(vec![StoredCertificate { key: "x".into(), ..ring.0[0].clone() }]);
        for (ring, host, now) in [(&ring, "a", START + LIFETIME_SECONDS), (&ring, "b", START), (&damaged, "a", START)] {
            let Keyring(rotated) = ring.rotated(&hosts(host), now).unwrap();
            assert!(rotated.len() == 1 && rotated[0].certificate != ring.0[0].certificate, "{host} {now}");
        }
    }
}
