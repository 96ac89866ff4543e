//! Who may ask the dashboard. Loopback alone is not enough: other users of the machine can reach it, and so can any page
//! that is open in the browser.

use std::fmt::Write;

use anyhow::{Context, Result};
use http::{HeaderMap, Method, StatusCode, header};

const TOKEN_BYTES: usize = 32;

/// The status and the reason of a request that is not served.
pub(super) type Refusal = (StatusCode, &'static str);

pub(super) struct Guard {
    port: u16,
    token: String,
}

impl Guard {
    /// A guard with a new token.
    pub(super) fn new(port: u16) -> Result<Self> {
        let (mut random, mut token) = ([0; TOKEN_BYTES], String::new());
        getrandom::fill(&mut random).context("cannot make a token")?;
        random.iter().try_for_each(|byte| write!(token, "{byte:02x}"))?;
        Ok(Self { port, token })
    }

    /// The address to open. The token is in its fragment, which a browser puts in no request and no Referer.
    pub(super) fn address(&self) -> String {
        format!("http://127.0.0.1:{}/#token={}", self.port, self.token)
    }

    /// Checks any request. A page whose own name has been pointed at 127.0.0.1 still sends that name as the Host.
    pub(super) fn check_request(&self, method: &Method, headers: &HeaderMap) -> Result<(), Refusal> {
        let values = |name| headers.get_all(name).iter().map(|value| value.to_str().unwrap_or_default());
        if values(header::HOST).count() != 1 || !values(header::HOST).all(|host| self.is_own(host)) {
            return Err((StatusCode::FORBIDDEN, "the Host must be 127.0.0.1 or localhost, with the dashboard's port"));
        }
        if !values(header::ORIGIN).all(|origin| origin.strip_prefix("http://").is_some_and(|host| self.is_own(host))) {
            return Err((StatusCode::FORBIDDEN, "requests of other origins are not served"));
        }
        if method != Method::GET {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "the dashboard only reads"));
        }
        Ok(())
    }

    /// Checks a request for anything of the cluster. The time that it takes does not tell how much of a token is right.
    pub(super) fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
        let given = given.unwrap_or_default();
        let difference = given.iter().zip(self.token.bytes()).fold(0, |sum, (one, other)| sum | (one ^ other));
        match given.len() == self.token.len() && std::hint::black_box(difference) == 0 {
            true => Ok(()),
            false => Err((StatusCode::UNAUTHORIZED, "open the address that kubectl berth dashboard printed")),
        }
    }

    fn is_own(&self, host: &str) -> bool {
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        ["127.0.0.1", "localhost"].contains(&name) && port == self.port.to_string()
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderName;

    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> Result<HeaderMap> {
        pairs.iter().map(|(name, value)| Ok((HeaderName::from_static(name), value.parse()?))).collect()
    }

    #[test]
    fn only_a_get_of_its_own_host_and_origin_is_served() -> Result<()> {
        let (guard, own) = (Guard::new(8412)?, ("host", "127.0.0.1:8412"));
        for (method, pairs, status) in [
            (Method::GET, &[own][..], 200),
            (Method::GET, &[("host", "localhost:8412"), ("origin", "http://localhost:8412")], 200),
            (Method::GET, &[], 403),
            (Method::GET, &[("host", "example.com:8412")], 403),
            (Method::GET, &[("host", "localhost.example.com:8412")], 403),
            (Method::GET, &[("host", "127.0.0.1")], 403),
            (Method::GET, &[own, ("host", "example.com")], 403),
            (Method::GET, &[own, ("origin", "null")], 403),
            (Method::GET, &[own, ("origin", "http://127.0.0.1:8413")], 403),
            (Method::POST, &[own], 405),
            (Method::OPTIONS, &[own], 405),
        ] {
            let found = guard.check_request(&method, &headers(pairs)?).map_or_else(|(it, _)| it.as_u16(), |()| 200);
            assert_eq!(found, status, "{method} {pairs:?}");
        }
        Ok(())
    }

    #[test]
    fn only_the_whole_token_of_this_run_passes() -> Result<()> {
        let (guard, other) = (Guard::new(8412)?, Guard::new(8412)?);
        let token = &*guard.token;
        for (given, passes) in
            [(token, true), (&other.token, false), (&token[..32], false), (&format!("{token}0"), false), ("", false)]
        {
            let headers = headers(&[("authorization", &format!("Bearer {given}"))])?;
            assert_eq!(guard.check_token(&headers).is_ok(), passes, "{given}");
        }
        assert!(guard.check_token(&HeaderMap::new()).is_err());
        Ok(())
    }
}
