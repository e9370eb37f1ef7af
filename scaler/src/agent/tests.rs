//! The files follow the kernel's Documentation/admin-guide: cgroup-v2.rst and cgroup-v1/.

use tempfile::TempDir;

use super::cgroups::Version;
use super::*;

const MEBIBYTE: u64 = 1 << 20;

struct Machine {
    root: TempDir,
    version: Version,
    began: Instant,
}

impl Machine {
    fn new(version: Version) -> Self {
        let machine = Self { root: TempDir::new().unwrap(), version, began: Instant::now() };
        let root = machine.root.path();
        match version {
            Version::V2 => std::fs::write(root.join("cgroup.controllers"), "cpuset cpu io memory\n").unwrap(),
            Version::V1 => {
                for folder in ["cpu,cpuacct", "memory"] {
                    std::fs::create_dir(root.join(folder)).unwrap();
                }
                for link in ["cpu", "cpuacct"] {
                    std::os::unix::fs::symlink("cpu,cpuacct", root.join(link)).unwrap();
                }
            }
        }
        machine
    }

    /// Each second adds 200 ms of CPU, and 10 periods of which 4 are throttled.
    fn write(&self, group: &str, seconds: u64, oom_kills: u64) {
        let (micros, used, inactive) = (seconds * 200_000, 100 * MEBIBYTE, 30 * MEBIBYTE);
        let periods = format!("nr_periods {}\nnr_throttled {}", seconds * 10, seconds * 4);
        let files = match self.version {
            Version::V2 => vec![
                (
                    "cpu.stat",
                    format!("usage_usec {micros}\nuser_usec 7\nsystem_usec 8\n{periods}\nthrottled_usec 9"),
                ),
                ("memory.peak", (2 * used).to_string()),
                ("memory.current", used.to_string()),
                (
                    "memory.stat",
                    format!("anon 1\nfile 2\ninactive_anon 3\ninactive_file {inactive}\nactive_file 4"),
                ),
                (
                    "memory.events",
                    format!("low 0\nhigh 0\nmax 31\noom 17\noom_kill {oom_kills}\noom_group_kill 0"),
                ),
            ],
            Version::V1 => vec![
                ("cpu.stat", format!("{periods}\nthrottled_time 9")),
                ("cpuacct.usage", (micros * 1000).to_string()),
                ("memory.max_usage_in_bytes", (2 * used).to_string()),
                ("memory.usage_in_bytes", used.to_string()),
                ("memory.stat", format!("cache 1\nrss 2\ninactive_file 3\ntotal_inactive_file {inactive}")),
                ("memory.oom_control", format!("oom_kill_disable 0\nunder_oom 0\noom_kill {oom_kills}")),
            ],
        };
        for (name, text) in files {
            let controller = name.split('.').next().filter(|_| self.version == Version::V1);
            let folder = self.root.path().join(controller.unwrap_or_default()).join(group);
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(folder.join(name), text + "\n").unwrap();
        }
    }

    fn sampler_of(&self, id: &str) -> Sampler {
        let mut sampler = Sampler::new(Hierarchy::at(self.root.path()).unwrap());
        sampler.delivered(self.at(0), vec![id.into()]);
        sampler
    }

    fn at(&self, second: u64) -> Instant {
        self.began + Duration::from_secs(second)
    }
}

fn id(digit: char) -> String {
    digit.to_string().repeat(64)
}

#[test]
fn both_versions_give_the_same_use_under_each_runtimes_names() {
    let (id, other) = (id('a'), id('b'));
    let slice = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice";
    for version in [Version::V1, Version::V2] {
        for group in [
            format!("kubepods/burstable/pod1-2/{id}"),
            format!("{slice}/cri-containerd-{id}.scope"),
            format!("{slice}/crio-{id}.scope"),
            format!("system.slice/containerd.service/kubepods-pod1_2.slice:cri-containerd:{id}"),
        ] {
            let machine = Machine::new(version);
            let decoys = [format!("{slice}/crio-conmon-{id}.scope"), format!("kubepods/pod3/{other}/{id}")];
            decoys.iter().for_each(|decoy| machine.write(decoy, 0, 0));
            machine.write(&group, 50, 1);
            let mut sampler = machine.sampler_of(&id);
            machine.write(&group, 52, 2);
            let wanted = Usage {
                container: id.as_str().into(),
                interval: Duration::from_secs(2),
                cpu_time: Duration::from_millis(400),
                periods: 20,
                throttled_periods: 8,
                working_set: 70 * MEBIBYTE,
                peak_memory: Some(200 * MEBIBYTE),
                oom_kills: 1,
            };
            assert_eq!(sampler.sample(machine.at(2)).0, [wanted], "{version:?} {group}");
        }
    }
}

#[test]
fn a_kill_is_repeated_until_it_is_delivered_and_a_reset_is_skipped() {
    let (machine, id) = (Machine::new(Version::V2), id('a'));
    machine.write(&id, 10, 0);
    let mut sampler = machine.sampler_of(&id);
    let kills = |sampler: &mut Sampler, second, counted, total| {
        machine.write(&id, counted, total);
        sampler.sample(machine.at(second)).0.pop().map(|usage| usage.oom_kills)
    };
    assert_eq!([kills(&mut sampler, 1, 11, 1), kills(&mut sampler, 2, 12, 1)], [Some(1), Some(1)]);
    sampler.delivered(machine.at(2), vec![id.as_str().into()]);
    assert_eq!(kills(&mut sampler, 3, 13, 1), Some(0));
    assert_eq!([kills(&mut sampler, 4, 0, 0), kills(&mut sampler, 5, 1, 0)], [None, Some(0)]);
    sampler.delivered(machine.at(5), Vec::new());
    assert_eq!(kills(&mut sampler, 6, 2, 0), None);
}

#[test]
fn what_cannot_be_read_is_left_out_and_named() {
    let (machine, id) = (Machine::new(Version::V2), id('a'));
    let mut sampler = machine.sampler_of(&id);
    let cause = |sampler: &mut Sampler, second| {
        let (usage, unreadable) = sampler.sample(machine.at(second));
        assert_eq!(usage, []);
        unreadable.map(|error| error.to_string()).unwrap_or_default()
    };
    assert_eq!(cause(&mut sampler, 1), "");
    assert!(cause(&mut sampler, 11).starts_with("found no cgroup"));

    machine.write(&id, 1, 0);
    sampler.delivered(machine.at(11), vec![id.as_str().into()]);
    std::fs::write(machine.root.path().join(&id).join("memory.current"), "max\n").unwrap();
    assert!(cause(&mut sampler, 22).ends_with("memory.current is not a number"));
    assert!(Hierarchy::at(&machine.root.path().join(&id)).is_err());
}
