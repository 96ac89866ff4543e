//! Child processes that cannot outlive this one.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Resource, Rlimit, Signal};

/// A process group, with a watchdog that kills the group and removes a directory when its pipe closes. The kernel
/// closes that pipe however this process ends, SIGKILL included.
pub(crate) struct Group {
    leader: Child,
    watchdog: Child,
}

impl Group {
    pub(crate) fn new(scratch: &Path) -> Result<Self> {
        let shell = |script: &str| {
            let mut shell = Command::new("sh");
            shell.args(["-c", script, "sh"]).process_group(0);
            shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            shell
        };
        let leader = shell("read _").spawn()?;
        let watchdog =
            shell(r#"read _; kill -9 "-$1"; rm -rf "$2""#).arg(leader.id().to_string()).arg(scratch).spawn()?;
        Ok(Self { leader, watchdog })
    }

    pub(crate) fn spawn(&self, mut command: Command, log: PathBuf) -> Result<Process> {
        let output = File::create(&log).with_context(|| format!("cannot create {}", log.display()))?;
        command.process_group(self.leader.id().try_into()?);
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Process { child, command, log, log_start: 0 })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // `wait` closes the watchdog's pipe first, which sets it off.
        let _ = self.watchdog.wait();
        let _ = self.leader.wait();
    }
}

/// A child process, which is killed when this is dropped.
pub struct Process {
    child: Child,
    command: Command,
    log: PathBuf,
    /// The offset in the log at which the output since the last restart begins.
    log_start: usize,
}

impl Process {
    pub fn log(&self) -> Result<String> {
        Ok(std::fs::read_to_string(&self.log)?.split_off(self.log_start))
    }

    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        Ok(self.child.wait().map(drop)?)
    }

    /// Kills the process with SIGKILL, and starts it again.
    pub(crate) fn restart(&mut self) -> Result<()> {
        self.kill()?;
        self.log_start += self.log()?.len();
        self.child = self.command.spawn()?;
        Ok(())
    }

    /// Sends SIGTERM.
    pub fn ask_to_end(&self) -> Result<()> {
        self.signal(Signal::TERM)
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(rustix::process::kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn cost(&self) -> Result<Cost> {
        cost_of(self.child.id())
    }

    /// The first value of this field in a log of JSON lines.
    pub(crate) fn logged(&mut self, field: &str) -> Result<Option<String>> {
        self.ensure_running()?;
        let log = self.log()?;
        let mut lines = log.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        Ok(lines.find_map(|line| Some(line[field].as_str()?.to_owned())))
    }

    pub fn await_logged(&mut self, field: &str) -> Result<String> {
        crate::wait_for(&format!("the {field} to be logged"), || self.logged(field))
    }

    pub fn confine(&self, bytes: u64, cpu_seconds: u64) -> Result<()> {
        confine(Some(Pid::from_child(&self.child)), bytes, cpu_seconds)
    }

    pub fn wait(&mut self) -> Result<ExitStatus> {
        crate::wait_for("the process to end", || Ok(self.child.try_wait()?))
    }

    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.ask_to_end()?;
        self.wait()
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        bail!("it ended ({status}); {} closes with: {}", self.log.display(), self.log()?.lines().last().unwrap_or(""))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

pub struct Cost {
    /// The resident memory now, in MiB.
    pub mib: f64,
    pub peak_mib: f64,
    pub cpu_seconds: f64,
}

pub fn cost_of(process: u32) -> Result<Cost> {
    let [status, stat] = ["status", "stat"].map(|file| std::fs::read_to_string(format!("/proc/{process}/{file}")));
    let (status, stat) = (status?, stat?);
    let mib = |field| {
        let kib = status.split(field).nth(1).and_then(|rest| rest.split_whitespace().next()).context("it has ended")?;
        Ok::<_, anyhow::Error>(kib.parse::<f64>()? / 1024.0)
    };
    // These two fields are user and system time, in hundredths of a second.
    let ticks = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2).map(str::parse::<f64>);
    Ok(Cost { mib: mib("VmRSS:")?, peak_mib: mib("VmHWM:")?, cpu_seconds: ticks.sum::<Result<f64, _>>()? / 100.0 })
}

/// Limits the memory and CPU time of a process, or of this one if `process` is `None`. The process dies if it exceeds
/// them.
pub fn confine(process: Option<Pid>, bytes: u64, cpu_seconds: u64) -> Result<()> {
    for (resource, most) in [(Resource::Data, bytes), (Resource::Cpu, cpu_seconds), (Resource::Core, 0)] {
        rustix::process::prlimit(process, resource, Rlimit { current: Some(most), maximum: Some(most) })?;
    }
    Ok(())
}

/// Opens a pseudo-terminal. Returns the end that reads the output, and the end to give to a program.
pub fn terminal() -> Result<(File, File)> {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let reader = openpt(flags)?;
    unlockpt(&reader)?;
    let screen = ioctl_tiocgptpeer(&reader, flags)?;
    Ok((reader.into(), screen.into()))
}
