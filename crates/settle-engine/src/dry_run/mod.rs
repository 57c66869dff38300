//! Asks the API server about every change before the first is made, so that input which it would refuse changes nothing.
//!
//! [`predictor`] makes the dry runs. They see the cluster as it is, and not as the run's earlier writes will have left it.
//! So [`refusals`] decides which refusals would last, and [`handovers`] finds those that a prune would lift.

mod escalation;
mod handovers;
mod predictor;
mod refusals;
mod review;

pub(crate) use self::{
    escalation::may_gain_rights,
    predictor::{DryRun, Prediction, Predictions},
    review::{Review, review},
};
