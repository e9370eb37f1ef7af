//! The rules for resizing pods, as stories with a fake kubelet. What turns on latency is tested in the simulator.

mod cpu;
mod memory;
mod node;
mod properties;
