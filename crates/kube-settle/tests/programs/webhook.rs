//! The webhook that tests run in a pod. It is declared as an example, so that `cargo test` builds it.

fn main() {
    settle_testbed::webhook::main();
}
