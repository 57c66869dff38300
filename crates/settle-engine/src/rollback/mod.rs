//! Takes a set back to an earlier revision. That is an ordinary apply of the stored content, which renders nothing.

mod after_failure;
mod exceptions;
mod on_request;
mod restoration;
mod scope;
mod since;

pub(crate) use self::{
    after_failure::{after_failure, not_rolled_back},
    on_request::on_request,
};
