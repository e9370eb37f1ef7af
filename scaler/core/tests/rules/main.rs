//! The safety rules that turn on the cluster's state, as stories on a fake clock.
//! Those that turn on queues and traffic are tested in the simulator.

mod faults;
mod hostile;
mod mesh;
mod pods;
mod stories;
mod writes;
