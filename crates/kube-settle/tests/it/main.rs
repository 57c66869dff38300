//! Tests of the `settle` program. They are one binary, so that they link once and can share clusters.

#![expect(clippy::unwrap_used, reason = "helpers of tests fail the test")]

mod apply;
mod corpus;
mod download;
mod existing;
mod input;
mod inventory;
mod local;
mod manifests;
mod order;
mod output;

const SETTLE: &str = env!("CARGO_BIN_EXE_settle");
