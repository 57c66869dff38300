//! Gives the verdict on a live object.
//!
//! The rules for each kind are in [`settle_core::verdict`], and see one object at a time. This module adds what those
//! rules cannot know: related objects, the results of webhook probes, and which pods have restarted lately.

mod evaluator;
mod restarts;

pub(crate) use self::evaluator::Evaluator;
