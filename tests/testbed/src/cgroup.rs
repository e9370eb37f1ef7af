//! A real CFS quota for one pod's application. It needs Linux and root.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

const ROOT: &str = "/sys/fs/cgroup";
/// The kernel's default, which Kubernetes keeps.
const PERIOD_MICROS: u32 = 100_000;

/// Ends its processes and is removed when dropped.
pub struct Cgroup {
    folders: [PathBuf; 2],
}

fn is_v2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// The folder with the quota, and the one that counts CPU time. They can be the same.
fn folders_of(pod: &str) -> [PathBuf; 2] {
    let hierarchies = if is_v2() { ["", ""] } else { ["cpu", "cpuacct"] };
    hierarchies.map(|it| Path::new(ROOT).join(it).join(format!("meshscale-{}-{pod}", std::process::id())))
}

impl Cgroup {
    pub fn create(pod: &str, millicores: u32) -> Result<Self> {
        let cgroup = Self { folders: folders_of(pod) };
        let quota = PERIOD_MICROS * millicores / 1000;
        let file = cgroup.folders[0].join(if is_v2() { "cpu.max" } else { "cpu.cfs_quota_us" });
        let made = cgroup.folders.iter().try_for_each(fs::create_dir_all);
        made.and_then(|()| fs::write(&file, quota.to_string())).with_context(|| {
            format!("could not write {}: a CPU quota needs root and the cpu controller", file.display())
        })?;
        Ok(cgroup)
    }

    /// The process joins before its program starts, since runtimes size themselves by the quota that they find.
    pub fn confine(&self, command: &mut Command) -> Result<()> {
        for folder in &self.folders {
            let mut members = File::options().write(true).open(folder.join("cgroup.procs"))?;
            // SAFETY: the closure makes one system call, and neither allocates nor locks.
            unsafe { command.pre_exec(move || members.write_all(b"0")) };
        }
        Ok(())
    }
}

/// All the CPU time that a pod's application has used. The pod must be one of this process's.
pub fn cpu_time(pod: &str) -> Result<Duration> {
    let [_, folder] = folders_of(pod);
    let read = |file| fs::read_to_string(folder.join(file)).with_context(|| format!("{pod} has no cgroup"));
    if is_v2() {
        let counters = read("cpu.stat")?;
        let micros = counters.lines().find_map(|line| line.strip_prefix("usage_usec "));
        Ok(Duration::from_micros(micros.context("cpu.stat has no usage_usec")?.parse()?))
    } else {
        Ok(Duration::from_nanos(read("cpuacct.usage")?.trim().parse()?))
    }
}

/// The part of [`cpu_time`] that went to living threads whose names hold `name`.
pub fn cpu_time_of_threads(pod: &str, name: &str) -> Result<Duration> {
    let [_, folder] = folders_of(pod);
    let threads = fs::read_to_string(folder.join(if is_v2() { "cgroup.threads" } else { "tasks" }))?;
    let nanos = threads.lines().filter_map(|thread| {
        let read = |file| fs::read_to_string(format!("/proc/{thread}/{file}")).ok();
        read("comm").filter(|it| it.contains(name))?;
        read("schedstat")?.split(' ').next()?.parse::<u64>().ok()
    });
    Ok(Duration::from_nanos(nanos.sum()))
}

impl Drop for Cgroup {
    /// gunicorn's workers outlive their master, and a cgroup can be removed only once it is empty.
    fn drop(&mut self) {
        for folder in &self.folders {
            for _ in 0..200 {
                let Ok(members) = fs::read_to_string(folder.join("cgroup.procs")) else { break };
                for member in members.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
                    kill_process(member, Signal::KILL).ok();
                }
                if fs::remove_dir(folder).is_ok() {
                    break;
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    }
}
