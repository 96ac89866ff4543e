//! A plugin's arguments, in Go's flag syntax.

use std::collections::BTreeMap;
use std::str::FromStr;

/// The boolean flags. As in Go, they take a value only after `=`.
const SWITCHES: [&str; 3] = ["publish-not-ready-addresses", "disable-network-policy", "wait-master-enabled"];

/// The flags that a plugin has not read yet. Each getter removes the flag that it reads.
pub(super) struct Arguments(BTreeMap<String, String>);

impl Arguments {
    pub(super) fn parse(list: &[String]) -> Result<Self, String> {
        let (mut flags, mut rest) = (BTreeMap::new(), list.iter());
        while let Some(argument) = rest.next() {
            let flag =
                argument.strip_prefix("--").or_else(|| argument.strip_prefix('-')).filter(|flag| !flag.is_empty());
            // The error shows only the start of the argument, since that may be a private key.
            let flag = flag.ok_or_else(|| {
                format!("{:?} is not a flag of the form --name=value", berth_core::truncated(argument, 24))
            })?;
            let (name, value) = match flag.split_once('=') {
                Some(both) => both,
                None if SWITCHES.contains(&flag) => (flag, "true"),
                None => (flag, rest.next().ok_or_else(|| format!("{} needs a value", shown(flag)))?.as_str()),
            };
            flags.insert(name.to_owned(), value.to_owned());
        }
        Ok(Self(flags))
    }

    pub(super) fn text(&mut self, name: &str, default: &str) -> String {
        self.0.remove(name).unwrap_or_else(|| default.to_owned())
    }

    pub(super) fn switch(&mut self, name: &str) -> Result<bool, String> {
        match self.text(name, "false").as_str() {
            "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
            "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
            other => Err(format!("--{name} is {other:?}, and must be true or false")),
        }
    }

    pub(super) fn number<T: FromStr>(&mut self, name: &str, default: T, what: &str) -> Result<T, String> {
        let Some(text) = self.0.remove(name) else { return Ok(default) };
        text.parse().map_err(|_| format!("--{name} is {text:?}, and must be {what}"))
    }

    pub(super) fn port(&mut self, name: &str, default: u16) -> Result<u16, String> {
        const PORT: &str = "a port from 1 to 65535";
        Some(self.number(name, default, PORT)?).filter(|port| *port > 0).ok_or(format!("--{name} must be {PORT}"))
    }

    /// Fails if a flag is left that the plugin has not read, and so does not know.
    pub(super) fn finish(self) -> Result<(), String> {
        self.0.keys().next().map_or(Ok(()), |name| Err(format!("it has no flag {}", shown(name))))
    }
}

fn shown(name: &str) -> String {
    format!("--{}", berth_core::truncated(name, 24))
}
