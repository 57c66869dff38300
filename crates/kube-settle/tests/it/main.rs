//! Tests of the `settle` program. They are one binary, so that they link once and can share clusters.

#![expect(clippy::unwrap_used, reason = "helpers of tests fail the test")]

mod access;
mod aks;
mod aks_contract;
mod apply;
mod chaos;
mod chart;
mod ci;
mod cluster;
mod config;
mod controllers;
mod corpus;
mod credentials;
mod decoding;
mod diagnosis;
mod download;
mod existing;
mod generated;
mod golden;
mod hosts;
mod images;
mod init;
mod input;
mod inventory;
mod kill;
mod lease;
mod lifecycle;
mod local;
mod logging;
mod operator;
mod order;
mod outage;
mod output;
mod ownership;
mod plan;
mod provision;
mod provision_over_ssh;
mod prune;
mod quickstart;
mod real_network;
mod real_nodes;
mod real_recovery;
mod real_requirements;
mod sources;
mod takeover;
mod tutorial;
mod wait;
mod webhook;
mod webhook_in_pod;

const SETTLE: &str = env!("CARGO_BIN_EXE_settle");
