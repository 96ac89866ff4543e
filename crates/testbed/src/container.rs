//! Translation of a pod's container into a local command. Only listen addresses and mount paths are changed.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use crate::client::text;
use crate::{Cluster, built, objects};

/// The command for a pod's first container. It listens on free loopback ports.
pub(crate) fn command(cluster: &Cluster, namespace: &str, pod: &Value) -> Result<Command> {
    sync_volumes(cluster, namespace, pod)?;
    let container = &pod["containers"][0];
    let localised = |argument: &Value| {
        let Some((flag, value)) = text(argument).split_once('=') else { return text(argument).to_owned() };
        let mounted = container["volumeMounts"].as_array().into_iter().flatten().find_map(|mount| {
            Some(
                directory(cluster, namespace, &mount["name"])
                    .join(Path::new(value).strip_prefix(text(&mount["mountPath"])).ok()?),
            )
        });
        match (mounted, value.strip_prefix(':')) {
            (Some(path), _) => format!("{flag}={}", path.display()),
            (None, Some(_)) if flag.ends_with("-bind-address") => format!("{flag}=127.0.0.1:0"),
            _ => text(argument).to_owned(),
        }
    };
    let mut command = Command::new(built(text(&container["command"][0]))?);
    command.env_clear().args(container["args"].as_array().into_iter().flatten().map(localised));
    for variable in container["env"].as_array().into_iter().flatten() {
        command.env(text(&variable["name"]), variable["value"].as_str().context("only plain variables are supported")?);
    }
    Ok(command)
}

/// Writes the Secrets and ConfigMaps that the pod mounts to files.
pub(crate) fn sync_volumes(cluster: &Cluster, namespace: &str, pod: &Value) -> Result<()> {
    for volume in pod["volumes"].as_array().into_iter().flatten() {
        let (kind, name) = match volume["secret"]["secretName"].as_str() {
            Some(name) => ("Secret", name),
            None => ("ConfigMap", text(&volume["configMap"]["name"])),
        };
        let source = cluster.admin.handle(&objects::named("v1", kind, namespace, name)).get()?;
        let directory = directory(cluster, namespace, &volume["name"]);
        std::fs::create_dir_all(&directory)?;
        for (file, content) in source["data"].as_object().into_iter().flatten() {
            let bytes = if kind == "Secret" { STANDARD.decode(text(content))? } else { text(content).into() };
            // Replace the file atomically, since another replica may be reading it.
            std::fs::write(directory.join("partial"), bytes)?;
            std::fs::rename(directory.join("partial"), directory.join(file))?;
        }
    }
    Ok(())
}

fn directory(cluster: &Cluster, namespace: &str, volume: &Value) -> PathBuf {
    cluster.scratch().join(namespace).join(text(volume))
}
