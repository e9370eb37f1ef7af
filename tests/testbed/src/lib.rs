//! A mesh on one machine, with no root and no containers: a real Kubernetes control plane, a real Envoy
//! with the built filter for each pod, and a stand-in for the kubelet and istiod.
//!
//! Everything listens on loopback, and each part stops its processes and removes its files when dropped.

pub mod application;
pub mod browser;
pub mod certificates;
pub mod cgroup;
pub mod chart;
pub mod collector;
pub mod control_plane;
pub mod crowd;
pub mod envoy;
pub mod gate;
pub mod hpa;
pub mod http;
pub mod istio;
pub mod kinds;
mod kubelet;
pub mod load;
pub mod mesh;
pub mod operator;
pub mod process;
pub mod queue;
mod reference;
pub mod scaler;
pub mod servers;
pub mod tools;

pub use control_plane::ControlPlane;
pub use mesh::LocalMesh;
pub use process::eventually;
pub use scaler::Scaler;
