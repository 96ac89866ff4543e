//! Reading and patching of the webhook configurations and CRDs, which tell the API server where the webhook is and
//! which certificates to trust.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_api::cluster::{DEFINITION, WebhookCaller};
use berth_api::meta::Kind;
use serde_json::{Value, json};

const END_OF_CERTIFICATE: &str = "-----END CERTIFICATE-----";

fn client_configs(caller: &WebhookCaller) -> impl Iterator<Item = &Value> {
    let conversion = caller.spec.conversion.pointer("/webhook/clientConfig");
    caller.webhooks.iter().filter_map(|webhook| webhook.get("clientConfig")).chain(conversion)
}

/// The host and port of each webhook that `caller` points at.
pub(super) fn endpoints(caller: &WebhookCaller) -> impl Iterator<Item = (String, u64)> {
    client_configs(caller).filter_map(|config| match config["url"].as_str() {
        Some(url) => {
            let url: http::Uri = url.parse().ok()?;
            Some((url.host()?.trim_matches(['[', ']']).to_owned(), url.port_u16().unwrap_or(443).into()))
        }
        None => {
            let service = &config["service"];
            let host = format!("{}.{}.svc", service["name"].as_str()?, service["namespace"].as_str()?);
            Some((host, service["port"].as_u64().unwrap_or(443)))
        }
    })
}

/// What to do with certificate authorities in a `caBundle` that this replica does not know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UnknownAuthorities {
    Dropped,
    /// Keep the first of them. Mounted files reach the replicas at different times, so one may still serve a
    /// certificate of the former authority.
    FirstKept,
}

/// The patch that makes `caller` trust `authorities`, if it needs one.
pub(super) fn patch(
    kind: Kind,
    caller: &WebhookCaller,
    authorities: &str,
    unknown: UnknownAuthorities,
) -> Option<Value> {
    let bundle = |config: &Value| {
        let bundle = STANDARD.decode(config["caBundle"].as_str().unwrap_or_default()).unwrap_or_default();
        String::from_utf8(bundle).unwrap_or_default()
    };
    let suffices = |bundle: &str| {
        if unknown == UnknownAuthorities::Dropped { bundle == authorities } else { bundle.contains(authorities) }
    };
    let present = client_configs(caller).map(bundle).find(|bundle| !suffices(bundle))?;
    let former = present.split_inclusive(END_OF_CERTIFICATE).find(|first| first.ends_with(END_OF_CERTIFICATE));
    let bundle = STANDARD.encode(match former.filter(|_| unknown == UnknownAuthorities::FirstKept) {
        Some(former) => format!("{authorities}\n{former}\n"),
        None => authorities.to_owned(),
    });
    if kind == DEFINITION {
        return Some(json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}}));
    }
    let mut webhooks = caller.webhooks.clone();
    for config in webhooks.iter_mut().filter_map(|webhook| webhook.get_mut("clientConfig")?.as_object_mut()) {
        config.insert("caBundle".into(), json!(bundle));
    }
    Some(json!({"webhooks": webhooks}))
}

#[cfg(test)]
mod tests {
    use berth_api::cluster::MUTATING_WEBHOOKS;

    use super::*;

    fn caller(webhooks: &Value) -> WebhookCaller {
        serde_json::from_value(json!({"webhooks": webhooks})).unwrap()
    }

    #[test]
    fn a_service_and_a_url_name_their_hosts() {
        let service = json!({"service": {"namespace": "berth-system", "name": "berth-quota"}});
        let both = caller(&json!([{"clientConfig": service}, {"clientConfig": {"url": "https://[::1]:9443/admit"}}]));
        let expected = [("berth-quota.berth-system.svc".into(), 443), ("::1".into(), 9443)];
        assert_eq!(endpoints(&both).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn replicas_with_an_old_and_a_new_mounted_authority_settle() {
        let [old, new] = ["old", "new"].map(|name| format!("{name}\n{END_OF_CERTIFICATE}\n"));
        let mut present = caller(&json!([{"clientConfig": {}}]));
        for authority in [&old, &new] {
            present = caller(
                &patch(MUTATING_WEBHOOKS, &present, authority, UnknownAuthorities::FirstKept).unwrap()["webhooks"],
            );
        }
        assert_eq!(
            [&old, &new].map(|it| patch(MUTATING_WEBHOOKS, &present, it, UnknownAuthorities::FirstKept)),
            [None, None]
        );
        assert!(patch(MUTATING_WEBHOOKS, &present, &new, UnknownAuthorities::Dropped).is_some());
    }
}
