//! What `auto` does, with its defaults, in the situations that have tripped other autoscalers.

mod calm;
mod cold_pods;
mod dependencies;
mod growing;
mod headroom;
mod incidents;
mod meshes;
mod resizing;
mod safety;
mod shrinking;
mod story;
mod trimming;
