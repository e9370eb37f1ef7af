//! Finds containers' cgroups, and reads their counters.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};

/// Enough for a node that is itself a container.
const MAX_DEPTH: usize = 10;
const ID_LENGTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V1,
    V2,
}

pub struct Hierarchy {
    root: PathBuf,
    pub version: Version,
}

/// All but the amounts of memory count up from the container's start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counters {
    pub cpu_time: Duration,
    pub periods: u64,
    pub throttled_periods: u64,
    pub working_set: u64,
    pub peak_memory: Option<u64>,
    pub oom_kills: u64,
}

impl Hierarchy {
    pub fn at(root: &Path) -> Result<Self> {
        let version = if root.join("cgroup.controllers").is_file() {
            Version::V2
        } else if ["cpu", "cpuacct", "memory"].iter().all(|controller| root.join(controller).is_dir()) {
            Version::V1
        } else {
            bail!(
                "{} holds neither cgroup v2, nor v1 with cpu, cpuacct and memory; pass --cgroup-root",
                root.display()
            );
        };
        Ok(Self { root: root.into(), version })
    }

    /// The cgroup of each container, by its ID.
    pub fn containers(&self) -> HashMap<String, PathBuf> {
        let (top, mut found) = (self.folder("cpu"), HashMap::new());
        let mut unvisited = vec![PathBuf::new()];
        while let Some(group) = unvisited.pop() {
            // A cgroup can vanish at any moment.
            let entries = std::fs::read_dir(top.join(&group)).into_iter().flatten().flatten();
            for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
                let child = group.join(entry.file_name());
                // What a container makes below its own cgroup cannot pass for another container.
                match entry.file_name().to_str().and_then(container_id) {
                    Some(id) => drop(found.insert(id.to_owned(), child)),
                    None if child.iter().count() < MAX_DEPTH => unvisited.push(child),
                    None => {}
                }
            }
        }
        found
    }

    pub fn read(&self, group: &Path) -> Result<Counters> {
        let file = |name: &str| {
            let controller = name.split('.').next().unwrap_or_default();
            File::read(self.folder(controller).join(group).join(name))
        };
        let (cpu, memory) = (file("cpu.stat")?, file("memory.stat")?);
        let (cpu_time, used, peak, inactive, events) = match self.version {
            Version::V1 => (
                Duration::from_nanos(file("cpuacct.usage")?.number()?),
                file("memory.usage_in_bytes")?.number()?,
                file("memory.max_usage_in_bytes"),
                memory.field("total_inactive_file")?,
                file("memory.oom_control")?,
            ),
            Version::V2 => (
                Duration::from_micros(cpu.field("usage_usec")?),
                file("memory.current")?.number()?,
                // Since Linux 5.19.
                file("memory.peak"),
                memory.field("inactive_file")?,
                file("memory.events")?,
            ),
        };
        Ok(Counters {
            cpu_time,
            // A kernel without CFS bandwidth control has neither.
            periods: cpu.field("nr_periods").unwrap_or(0),
            throttled_periods: cpu.field("nr_throttled").unwrap_or(0),
            working_set: used.saturating_sub(inactive),
            peak_memory: peak.and_then(|file| file.number()).ok(),
            oom_kills: events.field("oom_kill")?,
        })
    }

    fn folder(&self, controller: &str) -> PathBuf {
        match self.version {
            Version::V1 => self.root.join(controller),
            Version::V2 => self.root.clone(),
        }
    }
}

/// Runtimes name a cgroup `ID`, `RUNTIME-ID`, `RUNTIME-ID.scope` or `SLICE:RUNTIME:ID`. CRI-O puts its
/// monitor beside it, as `crio-conmon-ID`.
fn container_id(name: &str) -> Option<&str> {
    let id = name.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    (id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit()) && !name.contains("conmon"))
        .then_some(id)
}

struct File {
    path: PathBuf,
    text: String,
}

impl File {
    fn read(path: PathBuf) -> Result<Self> {
        let text =
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path, text })
    }

    fn number(&self) -> Result<u64> {
        self.text.trim().parse().with_context(|| format!("{} is not a number", self.path.display()))
    }

    fn field(&self, key: &str) -> Result<u64> {
        let value =
            self.text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok());
        value.with_context(|| format!("{} has no number for {key}", self.path.display()))
    }
}
