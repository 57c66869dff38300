//! Drives a real [`Run`](super::Run) against a simulated cluster, over a network that delays, reorders and drops.
//!
//! Each seed picks an input, a starting state and a history of faults. The rule under test is that the run never
//! reports success while the simulated cluster is not ready.
//!
//! No client can know of a change that is still on its way over a healthy connection. So when something breaks in the
//! cluster, the network first delivers all that it holds. A watch that is down misses the change altogether, and that is
//! the case in which the run must not trust what it has cached.

mod cluster;
mod network;
mod tests;
mod world;
