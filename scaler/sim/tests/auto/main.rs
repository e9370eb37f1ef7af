//! What `auto` does, with its defaults, in the situations that have tripped other autoscalers.

mod dependencies;
mod growing;
mod headroom;
mod meshes;
mod resizing;
mod safety;
mod shrinking;
mod story;
mod trimming;
