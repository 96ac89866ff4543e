//! An OCI image layout in one file. It holds one index, with an image for each platform.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::VERSION;
use crate::archive::{Archive, gzip, sha256};
use crate::platform::Build;

/// The blobs of a layout, by digest.
#[derive(Default)]
struct Layout(Archive);

impl Layout {
    /// Stores a blob, and returns its descriptor.
    fn add(&mut self, media_type: &str, content: impl Into<Vec<u8>>) -> Value {
        let content = content.into();
        let (digest, size) = (sha256(&content), content.len());
        self.0.file(&format!("blobs/sha256/{digest}"), content);
        json!({"mediaType": full_media_type(media_type), "digest": format!("sha256:{digest}"), "size": size})
    }

    /// Stores the layer and the configuration of one platform's image, and returns its manifest.
    fn add_image(&mut self, build: &Build, licence: &[u8]) -> Result<Value> {
        ensure!(build.platform.is_linux(), "the controllers for {} cannot go into an image", build.platform);
        let mut root = Archive::default();
        root.file("usr/share/doc/berth/LICENSE", licence);
        for (name, program) in &build.programs {
            root.program(&format!("usr/bin/{name}"), program);
        }
        let root = root.tar()?;
        let labels = json!({
            "org.opencontainers.image.title": "berth",
            "org.opencontainers.image.version": VERSION,
            "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
        });
        let config = json!({
            "architecture": build.platform.architecture,
            "os": build.platform.os,
            "config": {"User": "65532:65532", "Env": ["PATH=/usr/bin"], "Labels": labels},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&root))]},
        });
        Ok(json!({
            "schemaVersion": 2,
            "mediaType": full_media_type(MANIFEST),
            "config": self.add("config.v1+json", config.to_string()),
            "layers": [self.add("layer.v1.tar+gzip", gzip(&root)?)],
        }))
    }
}

const MANIFEST: &str = "manifest.v1+json";
const INDEX: &str = "index.v1+json";

fn full_media_type(end: &str) -> String {
    format!("application/vnd.oci.image.{end}")
}

/// The file also has the `manifest.json` that crane and Docker's older image store read. That format knows no index, so
/// it names only the image of the first build.
pub(crate) fn build(builds: &[Build], licence: &[u8]) -> Result<Vec<u8>> {
    let mut layout = Layout::default();
    let manifests = builds.iter().map(|build| layout.add_image(build, licence)).collect::<Result<Vec<_>>>()?;
    let describe = |(build, manifest): (&Build, &Value)| {
        let mut descriptor = layout.add(MANIFEST, manifest.to_string());
        descriptor["platform"] = json!({"os": build.platform.os, "architecture": build.platform.architecture});
        descriptor
    };
    let images: Value = builds.iter().zip(&manifests).map(describe).collect();
    let index = json!({"schemaVersion": 2, "mediaType": full_media_type(INDEX), "manifests": images});
    let mut index = layout.add(INDEX, index.to_string());
    // containerd takes this name as it stands, and a kubelet looks for the chart's default image under its full name.
    let full_name = format!("docker.io/library/berth:{VERSION}");
    index["annotations"] = json!({"org.opencontainers.image.ref.name": VERSION, "io.containerd.image.name": full_name});

    let first = manifests.first().context("there is no build for Linux")?;
    let path = |blob: &Value| format!("blobs/{}", blob["digest"].as_str().unwrap_or_default().replace(':', "/"));
    let for_docker = json!([{
        "Config": path(&first["config"]),
        "RepoTags": [format!("berth:{VERSION}")],
        "Layers": [path(&first["layers"][0])],
    }]);
    (layout.0.file("oci-layout", json!({"imageLayoutVersion": "1.0.0"}).to_string()))
        .file("index.json", json!({"schemaVersion": 2, "manifests": [index]}).to_string())
        .file("manifest.json", for_docker.to_string())
        .tar()
}
