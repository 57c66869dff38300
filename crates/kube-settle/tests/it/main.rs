//! Tests of the `settle` program. They are one binary, so that they link once and can share clusters.

#![expect(clippy::unwrap_used, reason = "helpers of tests fail the test")]

mod apply;
mod ci;
mod cluster;
mod corpus;
mod diagnosis;
mod download;
mod existing;
mod input;
mod inventory;
mod local;
mod order;
mod outage;
mod output;
mod wait;

const SETTLE: &str = env!("CARGO_BIN_EXE_settle");
