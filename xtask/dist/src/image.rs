//! An OCI image layout in one file, with the manifest that `docker load` and crane read as well.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::archive::{Archive, gzip, read, sha256};
use crate::{CONTROLLERS, VERSION, architecture};

pub(crate) fn build(binaries: &Path) -> Result<Vec<u8>> {
    let mut root = Archive::default();
    root.file("usr/share/doc/berth/LICENSE", read(Path::new("LICENSE"))?);
    for name in CONTROLLERS {
        root.program(&format!("usr/bin/{name}"), &binaries.join(name))?;
    }
    let root = root.tar()?;
    let labels = json!({
        "org.opencontainers.image.title": "berth",
        "org.opencontainers.image.version": VERSION,
        "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
    });
    let config = json!({
        "architecture": architecture(),
        "os": "linux",
        "config": {"User": "65532:65532", "Env": ["PATH=/usr/bin"], "Labels": labels},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&root))]},
    });

    let mut image = Archive::default();
    let mut blob = |media_type: &str, content: Vec<u8>| {
        let digest = sha256(&content);
        let descriptor = json!({"mediaType": format!("application/vnd.oci.image.{media_type}"), "digest": format!("sha256:{digest}"), "size": content.len()});
        image.file(&format!("blobs/sha256/{digest}"), content);
        descriptor
    };
    let (config, layer) = (blob("config.v1+json", config.to_string().into()), blob("layer.v1.tar+gzip", gzip(&root)?));
    let manifest = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.manifest.v1+json", "config": config, "layers": [layer]});
    let mut manifest = blob("manifest.v1+json", manifest.to_string().into());
    manifest["annotations"] = json!({"org.opencontainers.image.ref.name": VERSION});
    let path = |blob: &Value| format!("blobs/{}", blob["digest"].as_str().unwrap_or_default().replace(':', "/"));
    let for_docker =
        json!([{"Config": path(&config), "RepoTags": [format!("berth:{VERSION}")], "Layers": [path(&layer)]}]);
    (image.file("oci-layout", json!({"imageLayoutVersion": "1.0.0"}).to_string()))
        .file("index.json", json!({"schemaVersion": 2, "manifests": [manifest]}).to_string())
        .file("manifest.json", for_docker.to_string())
        .tar()
}
