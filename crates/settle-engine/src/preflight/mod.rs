//! The checks that refuse a plan before any of its objects is written, so that refused input changes nothing.

mod kinds;
mod namespaces;
mod ownership;
mod simulated_nodes;

pub(crate) use self::{
    kinds::check_kinds,
    namespaces::{check_namespaces, create_namespaces},
    ownership::check_ownership,
    simulated_nodes::check_simulated_nodes,
};
