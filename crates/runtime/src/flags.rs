//! The command-line flags that berth's programs share.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use berth_api::Name;
use berth_core::duration::{self, InvalidDuration};
use berth_core::tls::TlsOptions;
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, Parser, ValueEnum};
use tracing::Level;

/// The flags that say how to reach the API server.
#[derive(Clone, Debug, Args)]
pub(crate) struct ClusterFlags {
    /// Kubeconfig file [default: KUBECONFIG, then in-cluster, then ~/.kube/config]
    #[arg(long, value_name = "FILE", global = true)]
    pub(crate) kubeconfig: Option<PathBuf>,

    /// Context in the kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME", global = true)]
    pub(crate) context: Option<String>,
}

/// The flags with which a person reaches the API server. They mean what kubectl's do.
#[derive(Clone, Debug, Args)]
pub struct ClientFlags {
    #[command(flatten)]
    pub(crate) cluster: ClusterFlags,

    /// User to impersonate, such as alice or system:serviceaccount:team-a:ci
    #[arg(long = "as", value_name = "USER", global = true, value_parser = parse_header_value)]
    pub(crate) as_user: Option<String>,

    /// Group to impersonate, with --as; may be repeated
    #[arg(long, value_name = "GROUP", global = true, value_parser = parse_header_value)]
    pub(crate) as_group: Vec<String>,

    /// UID to impersonate, with --as
    #[arg(long, value_name = "UID", global = true, value_parser = parse_header_value)]
    pub(crate) as_uid: Option<String>,

    /// How long to wait for one answer of the API server, such as 5s or 2m, or 0 for no limit [default: up to 30s, and a
    /// list is tried again]
    #[arg(long, value_name = "DURATION", global = true, value_parser = parse_request_timeout)]
    pub(crate) request_timeout: Option<Duration>,
}

/// The flags that every controller takes.
#[derive(Clone, Debug, Args)]
pub struct CommonFlags {
    #[command(flatten)]
    pub(crate) cluster: ClusterFlags,

    #[command(flatten)]
    pub(crate) metrics: MetricsFlags,

    /// Use leader election, so that only the replica that holds the Lease writes
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    pub leader_elect: bool,

    /// Namespace of the Lease [default: that of the pod, or of the kubeconfig's context]
    #[arg(long, value_name = "NAMESPACE", value_parser = parse_name)]
    pub(crate) leader_elect_resource_namespace: Option<Name>,

    /// Name of the Lease [default: the program's name]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    pub(crate) leader_elect_resource_name: Option<Name>,

    /// How long a standby waits before it takes over a Lease that is not renewed
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_duration)]
    pub(crate) leader_elect_lease_duration: Duration,

    /// How long a leader keeps writing after it last renewed the Lease
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    pub(crate) leader_elect_renew_deadline: Duration,

    /// Time between attempts to take or renew the Lease
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    pub(crate) leader_elect_retry_period: Duration,

    /// Limit on API requests per second, or 0 for none. Watches and the Lease do not count
    #[arg(long, value_name = "RATE", default_value = "0", value_parser = parse_rate)]
    pub(crate) kube_api_qps: f64,

    /// How many requests may be sent in a burst under --kube-api-qps [default: one second's worth]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) kube_api_burst: Option<u32>,

    /// Least severe level to log: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub(crate) log_level: Level,

    /// Format of log lines [default: text on a terminal, else json]
    #[arg(long, value_name = "FORMAT")]
    pub(crate) log_format: Option<LogFormat>,

    /// Print the metrics as JSON and exit, for generating the reference page
    #[arg(long, hide = true)]
    pub(crate) describe_metrics: bool,

    /// What the program's servers allow in a handshake. It comes from a configuration file, and has no flag.
    #[arg(skip)]
    pub tls: TlsOptions,
}

/// The flags of the server for `/metrics`, `/healthz` and `/readyz`.
#[derive(Clone, Debug, Args)]
pub(crate) struct MetricsFlags {
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":8080", value_parser = parse_address)]
    pub metrics_bind_address: BindAddress,

    /// Serve the metrics port over TLS, and give /metrics only to a bearer token whose user may get that URL
    #[arg(long, default_value_t = false, action = ArgAction::Set)]
    pub metrics_secure: bool,

    /// Directory with the tls.crt and tls.key for --metrics-secure [default: a self-signed certificate]
    #[arg(long, value_name = "DIRECTORY")]
    pub metrics_cert_dir: Option<PathBuf>,

    /// Under --metrics-secure, have tokens reviewed by the cluster that the pod runs in, and not by that of the
    /// kubeconfig
    #[arg(long, default_value_t = false, action = ArgAction::Set)]
    pub metrics_review_in_cluster: bool,
}

impl MetricsFlags {
    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.metrics_secure || self.metrics_cert_dir.is_none(),
            "--metrics-cert-dir needs --metrics-secure"
        );
        Ok(())
    }
}

#[derive(Clone, Debug, Args)]
pub struct NamespaceFlags {
    /// Act only in this namespace; may be repeated [default: all]
    #[arg(long = "namespace", value_name = "NAMESPACE", value_delimiter = ',', value_parser = parse_name)]
    pub(crate) names: Vec<Name>,
}

/// The flags of a controller that decides on each object separately, and so can be limited to some namespaces.
#[derive(Clone, Debug, Args)]
pub struct ScopeFlags {
    #[command(flatten)]
    pub namespaces: NamespaceFlags,

    /// Log what would be done, and write nothing, not even the Lease
    #[arg(long, default_value_t = false, action = ArgAction::Set)]
    pub dry_run: bool,
}

impl NamespaceFlags {
    /// The namespaces to watch. Without the flag, that is only the empty name, which stands for all.
    pub fn to_watch(&self) -> BTreeSet<Name> {
        self.names.iter().cloned().chain(self.names.is_empty().then(Name::default)).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindAddress {
    /// The host to bind, or empty for every address.
    pub host: String,
    pub port: u16,
}

/// Parses the command line and the `BERTH_*` environment variables. On a mistake, it prints one line and exits.
pub fn parse_flags<F: Parser>() -> F {
    let mut command = F::command().args_override_self(true).mut_args(|flag| {
        let variable = format!("BERTH_{}", flag.get_long().unwrap_or_default().replace('-', "_").to_uppercase());
        let is_switch = flag.get_value_parser().type_id() == clap::value_parser!(bool).type_id();
        let flag = flag.env(variable).hide_env_values(true);
        if is_switch {
            // Boolean flags work as in Go: `--switch` and `--switch=false`, but never `--switch false`.
            let flag = flag.num_args(0..=1).require_equals(true).default_missing_value("true");
            flag.value_name("BOOL").value_parser(BoolishValueParser::new())
        } else {
            flag
        }
    });
    let parsed = command.try_get_matches_from_mut(std::env::args_os()).and_then(|found| F::from_arg_matches(&found));
    parsed.unwrap_or_else(|error| {
        if !error.use_stderr() {
            error.exit();
        }
        let text = error.to_string();
        let cause = text.trim_start_matches("error: ").lines().take_while(|line| !line.is_empty());
        eprintln!("{}: {} (see --help)", command.get_name(), cause.map(str::trim).collect::<Vec<_>>().join(" "));
        std::process::exit(2)
    })
}

/// Parses a duration in Go's syntax, such as `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, InvalidDuration> {
    duration::parse(text).map(|duration| duration.unsigned_abs())
}

/// Parses a duration or a number of seconds. Zero means no limit.
fn parse_request_timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = text.parse().map(Duration::from_secs).or_else(|_| parse_duration(text)).ok();
    let timeout = timeout.filter(|_| !text.starts_with('-')).ok_or("expected a duration such as 5s or 2m, or 0")?;
    Ok(if timeout.is_zero() { Duration::MAX } else { timeout })
}

fn parse_header_value(text: &str) -> Result<String, &'static str> {
    (!text.contains(char::is_control)).then(|| text.into()).ok_or("expected a name without control characters")
}

pub fn parse_address(text: &str) -> Result<BindAddress, &'static str> {
    let expected = "expected an address such as :8080 or 127.0.0.1:8080";
    let (host, port) = text.rsplit_once(':').ok_or(expected)?;
    Ok(BindAddress { host: host.trim_matches(['[', ']']).to_owned(), port: port.parse().map_err(|_| expected)? })
}

/// Parses the name of an object or namespace. It is checked strictly, because it becomes part of URLs.
pub fn parse_name(text: &str) -> Result<Name, &'static str> {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    let valid = text.len() <= 253
        && text.bytes().next().is_some_and(plain)
        && text.bytes().all(|byte| plain(byte) || byte == b'-' || byte == b'.');
    valid.then(|| text.into()).ok_or("expected a name of lower-case letters, digits, '-' and '.'")
}

pub fn parse_label_key(text: &str) -> Result<Name, &'static str> {
    let checked = berth_core::selector::validate_key(text);
    checked.map(|()| text.into()).map_err(|_| "expected the key of one label, such as project or example.com/team")
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let usable = |rate: &f64| *rate == 0.0 || (0.1..=1e9).contains(rate);
    text.parse().ok().filter(usable).ok_or("expected 0, or a number from 0.1 up")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_timeout_is_read_as_kubectl_reads_it() {
        let seconds = |text| parse_request_timeout(text).ok().map(|timeout| timeout.as_secs());
        let expected = [Some(5), Some(120), Some(u64::MAX), Some(u64::MAX), None, None];
        assert_eq!(["5", "2m", "0", "0s", "-1s", "soon"].map(seconds), expected);
    }

    #[test]
    fn addresses() {
        assert_eq!(parse_address(":80"), Ok(BindAddress { host: String::new(), port: 80 }));
        assert_eq!(parse_address("[::1]:80"), Ok(BindAddress { host: "::1".into(), port: 80 }));
        assert!(parse_address("8080").is_err());
    }
}
