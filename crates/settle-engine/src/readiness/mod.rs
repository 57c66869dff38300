//! Gives the verdict on a live object.
//!
//! The rules for each kind are in [`settle_core::verdict`], and see one object at a time. This module adds what those
//! rules cannot know: related objects, the results of webhook probes, what a workload's pods have been doing, and whether
//! the kubelet that wrote a status is still alive.

mod context;
mod evaluator;
mod heartbeats;
mod pods;
mod services;
mod workloads;

pub(crate) use self::evaluator::Evaluator;
