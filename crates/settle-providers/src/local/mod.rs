//! The `local` provider: a real control plane that runs as plain processes on loopback, with real or
//! simulated nodes.
//!
//! `control_plane` runs etcd and the programs of Kubernetes, with the flags in `command_line`. `pools` writes the Node
//! objects, and [`nodes`] puts a real or simulated kubelet behind each of them. `provider` joins all of these.

mod binaries;
mod command_line;
mod component;
mod control_plane;
pub mod nodes;
mod packages;
mod pki;
mod pools;
mod ports;
mod provider;
mod supervisor;

pub(crate) use self::{packages::packages, provider::Local};
