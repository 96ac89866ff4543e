//! Pods that are queued by scheduling gate. A pod that is in no group counts as a group of one.

pub(crate) mod composition;
pub(crate) mod group;
pub(crate) mod index;
pub(crate) mod managed_pod;
pub(crate) mod role;
pub(crate) mod writes;
