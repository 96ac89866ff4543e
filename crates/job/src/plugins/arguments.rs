//! A plugin's arguments, read as Go's `flag` package reads them.
//!
//! Volcano accepts any list of arguments. It reads them up to the first that is not a valid flag, and ignores the rest.

use std::collections::BTreeMap;

use berth_core::truncated;

/// The type of a flag's value.
#[derive(Clone, Copy)]
pub(super) enum FlagType {
    Text,
    Integer,
    /// A boolean. As in Go, it takes a value only after `=`.
    Switch,
}

/// The names and types of the flags that a plugin has.
pub(super) type Flags = &'static [(&'static str, FlagType)];

/// The flags that were given to one plugin.
#[derive(Default)]
pub(super) struct Arguments {
    values: BTreeMap<&'static str, String>,
    /// What the Job's owner should know about arguments that do not have the effect that they seem to have.
    pub warnings: Vec<String>,
}

impl Arguments {
    pub(super) fn parse(list: &[String], flags: Flags) -> Self {
        let mut arguments = Self::default();
        if let Err(why) = arguments.read_flags(list, flags) {
            arguments.warnings.push(format!("{why}, so that argument and all after it are ignored"));
        }
        arguments
    }

    /// Reads flags until one is not valid. The error shows only the start of an argument, which may be a private key.
    fn read_flags(&mut self, list: &[String], flags: Flags) -> Result<(), String> {
        let mut rest = list.iter();
        while let Some(argument) = rest.next() {
            let flag =
                argument.strip_prefix("--").or_else(|| argument.strip_prefix('-')).filter(|flag| !flag.is_empty());
            let flag =
                flag.ok_or_else(|| format!("{:?} is not a flag of the form --name=value", truncated(argument, 24)))?;
            let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
            let known = flags.iter().find(|(known, _)| *known == name);
            let (name, flag_type) = *known.ok_or_else(|| format!("it has no flag --{}", truncated(name, 24)))?;
            let value = match (value, flag_type) {
                (Some(value), _) => value,
                (None, FlagType::Switch) => "true",
                (None, _) => rest.next().ok_or_else(|| format!("--{name} needs a value"))?,
            };
            // In Go, a bad value replaces the default too. It then reads as 0 or false.
            self.values.insert(name, value.to_owned());
            match flag_type {
                FlagType::Integer if go_integer(value).is_none() => return Err(format!("--{name} must be a number")),
                FlagType::Switch if go_bool(value).is_none() => return Err(format!("--{name} must be true or false")),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn text(&self, name: &str, default: &str) -> String {
        self.values.get(name).map_or(default, String::as_str).to_owned()
    }

    pub(super) fn switch(&self, name: &str) -> bool {
        self.values.get(name).is_some_and(|text| go_bool(text) == Some(true))
    }

    pub(super) fn integer(&self, name: &str, default: i64) -> i64 {
        self.values.get(name).map_or(default, |text| go_integer(text).unwrap_or(0))
    }

    pub(super) fn port(&self, name: &str, default: u16) -> Result<u16, String> {
        let port = u16::try_from(self.integer(name, default.into())).ok().filter(|port| *port > 0);
        port.ok_or_else(|| format!("--{name} must be a port from 1 to 65535"))
    }
}

/// Parses a boolean as Go's `strconv.ParseBool` does.
fn go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// Parses an integer as Go's `strconv.ParseInt` does with base 0: a prefix gives the base, and `_` may separate digits.
fn go_integer(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let after_prefix = |(prefix, radix): (&str, u32)| Some((unsigned.strip_prefix(prefix)?, radix));
    let (digits, radix) = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find_map(after_prefix)
        .unwrap_or((&unsigned, if unsigned.starts_with('0') { 8 } else { 10 }));
    if unsigned.split('_').any(str::is_empty) || digits.contains(['+', '-']) {
        return None;
    }
    let magnitude = i64::from_str_radix(&digits.replace('_', ""), radix).ok()?;
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}
