//! Child processes, ports and folders that do not outlive their owner.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
pub use rustix::process::Signal;
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

/// Generous, since a wait ends as soon as its condition holds.
pub const DEADLINE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(100);

/// Polls until `probe` gives a value.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    while began.elapsed() < DEADLINE {
        if let Some(value) = probe().await? {
            return Ok(value);
        }
        tokio::time::sleep(POLL).await;
    }
    bail!("gave up waiting for {what}")
}

/// Runs a program's work. A signal drops it, which stops its processes and removes its files.
pub async fn until_interrupted(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        biased;
        _ = interrupt.recv() => Ok(ExitCode::from(130)),
        _ = terminate.recv() => Ok(ExitCode::from(143)),
        _ = hangup.recv() => Ok(ExitCode::from(129)),
        outcome = work => outcome,
    }
}

/// A free loopback port. It is left in TIME_WAIT, so the kernel offers it to nobody else for a minute,
/// while a server that asks for it by number gets it.
pub fn free_port() -> Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?;
    let _client = TcpStream::connect(address)?;
    drop(listener.accept()?);
    Ok(address.port())
}

/// A temporary folder. Set `MESHSCALE_KEEP_LOGS` to keep it.
pub fn scratch_folder(name: &str) -> Result<TempDir> {
    let keep = std::env::var_os("MESHSCALE_KEEP_LOGS").is_some();
    Ok(tempfile::Builder::new().prefix(&format!("meshscale-{name}-")).disable_cleanup(keep).tempdir()?)
}

pub fn resident_mebibytes(process: u32) -> Result<f64> {
    mebibytes(process, "VmRSS:")
}

pub fn peak_mebibytes(process: u32) -> Result<f64> {
    mebibytes(process, "VmHWM:")
}

fn mebibytes(process: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).context("this needs Linux")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("no such field")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

/// What a command that must succeed prints.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// As [`output_of`], while other tasks run on.
pub async fn output_off_thread(mut command: Command) -> Result<String> {
    tokio::task::spawn_blocking(move || output_of(&mut command)).await?
}

/// A task that is cancelled when dropped.
pub struct Task(tokio::task::AbortHandle);

impl Task {
    pub fn spawn(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(future).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Killed when dropped. On Linux it also dies with the thread that started it, whatever ends that.
pub struct Process {
    child: Child,
    name: String,
    log: PathBuf,
}

impl Process {
    /// Its output goes to `<name>.log` in `folder`.
    pub fn start(name: &str, folder: &Path, command: &mut Command) -> Result<Self> {
        let log = folder.join(format!("{name}.log"));
        let output = File::options().create(true).append(true).open(&log)?;
        command.current_dir(folder).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        #[cfg(target_os = "linux")]
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(command, || {
                Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
            });
        }
        let child = command.spawn().with_context(|| format!("could not start {name}"))?;
        Ok(Self { child, name: name.to_owned(), log })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub async fn wait_for_log(&self, text: &str) -> Result<()> {
        eventually(text, async || Ok(self.log().contains(text).then_some(()))).await
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        format!("the log of {} ends:\n{}", self.name, lines[lines.len().saturating_sub(20)..].join("\n"))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)?)
    }

    /// An allocation past this fails, which ends a Rust program.
    #[cfg(target_os = "linux")]
    pub fn cap_memory(&self, mebibytes: u64) -> Result<()> {
        use rustix::process::{Pid, Resource, Rlimit, prlimit};
        let cap = Rlimit { current: Some(mebibytes << 20), maximum: Some(mebibytes << 20) };
        Ok(prlimit(Some(Pid::from_child(&self.child)), Resource::Data, cap).map(drop)?)
    }

    pub fn check_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => bail!("{} ended with {status}; {}", self.name, self.log_tail()),
            None => Ok(()),
        }
    }

    pub async fn exit_status(&mut self) -> Result<ExitStatus> {
        eventually(&format!("{} to end", self.name), async || Ok(self.child.try_wait()?)).await
    }

    /// Fails at once, with the log, if the process ends first.
    pub async fn wait_until<F: Future<Output = bool>>(&mut self, is_ready: impl Fn() -> F) -> Result<()> {
        let began = Instant::now();
        while !is_ready().await {
            self.check_running()?;
            if began.elapsed() > DEADLINE {
                bail!("{} did not become ready; {}", self.name, self.log_tail());
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log_tail());
        }
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
