//! The certificate that the metrics port serves.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::runtime::Handle;

use crate::logging::one_line;
use crate::tls::{CertificateResolver, Credentials, FILE_INTERVAL};

const SERVER: &str = "the metrics port";

/// Makes a certificate that lasts as long as the process.
pub(super) fn self_signed(program: &str) -> anyhow::Result<Arc<CertificateResolver>> {
    CertificateResolver::self_signed(SERVER, program)
}

/// Reads the certificate in `directory`, and keeps reading it on the `background` thread. While the files are unusable,
/// as when only one of them has been replaced, the last good certificate is served.
pub(super) fn mounted(directory: PathBuf, background: &Handle) -> anyhow::Result<Arc<CertificateResolver>> {
    let resolver = CertificateResolver::new(SERVER);
    resolver.set_certificate(&Credentials::read(&directory)?);
    background.spawn(follow(directory, resolver.clone()));
    Ok(resolver)
}

async fn follow(directory: PathBuf, resolver: Arc<CertificateResolver>) {
    let mut last_error = None;
    loop {
        tokio::time::sleep(FILE_INTERVAL).await;
        let read = Credentials::read(&directory).map(|credentials| resolver.set_certificate(&credentials));
        let error = read.err().map(|error| one_line(error.as_ref()));
        if error.is_some() && error != last_error {
            tracing::warn!(error, "the metrics port keeps its former certificate");
        }
        last_error = error;
    }
}
