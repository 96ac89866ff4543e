//! Volcano's job plugins, which edit a Job's pods and ask for objects such as Services.

mod arguments;
mod env;
mod hcclrank;
mod mpi;
mod plugin;
mod pytorch;
mod ray;
mod registry;
mod ssh;
mod ssh_files;
mod svc;
mod tensorflow;

pub(crate) use self::plugin::PluginObject;
pub(crate) use self::registry::Plugins;
pub use self::ssh_files::KeyPair;
pub(crate) use self::ssh_files::SshFiles;
