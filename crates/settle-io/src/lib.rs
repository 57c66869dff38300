//! What Settle needs from the machine that it runs on: private files, downloads, pinned programs and child
//! processes. Nothing here knows about Kubernetes.

pub mod files;
pub mod git;
pub mod pauses;
#[cfg(target_os = "linux")]
pub mod process;
pub mod tools;
pub mod web;
