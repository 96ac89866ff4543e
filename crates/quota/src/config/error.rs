//! The errors of the Configuration file.

/// Why a Configuration file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("it is not a YAML mapping: {0}")]
    Syntax(String),
    #[error(
        "it holds no Configuration, by itself or in a ConfigMap. One has `kind: Configuration`, and the apiVersion \
         config.kueue.x-k8s.io/v1beta2 or v1beta1"
    )]
    NotFound,
    #[error("it holds {0} Configurations, and must hold one")]
    Ambiguous(usize),
    #[error("{key}: {problem}")]
    Invalid { key: String, problem: String },
    #[error("{0} is not supported, and ignoring it could change what is admitted")]
    Unsupported(String),
}
