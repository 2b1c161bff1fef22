//! A lock for file systems that have none: a file that names the process which owns the folder.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use esper_base::{Error, Result, refuse};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Owner {
    host: String,
    /// Containers on one host number their processes apart.
    pid_namespace: PathBuf,
    pid: u32,
    /// Other users' processes may be hidden.
    #[serde(default)]
    user: Option<String>,
    slurm_job: Option<String>,
    slurm_restarts: u32,
}

impl Owner {
    fn this_process() -> Self {
        let variable = |name| std::env::var(name).ok();
        Self {
            host: System::host_name().unwrap_or_default(),
            pid_namespace: fs::read_link("/proc/self/ns/pid").unwrap_or_default(),
            pid: std::process::id(),
            user: variable("USER"),
            slurm_job: variable("SLURM_JOB_ID"),
            slurm_restarts: variable("SLURM_RESTART_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0),
        }
    }

    /// Whether `observer` can be sure that this process has ended.
    fn has_ended(&self, observer: &Self) -> bool {
        let is_requeued = self.slurm_job.is_some()
            && self.slurm_job == observer.slurm_job
            && self.slurm_restarts < observer.slurm_restarts;
        let is_local = !self.host.is_empty()
            && (&self.host, &self.pid_namespace) == (&observer.host, &observer.pid_namespace)
            && (self.user.is_none() || self.user == observer.user);
        let is_gone = |mut system: System| {
            let own = ProcessesToUpdate::Some(&[Pid::from_u32(self.pid)]);
            system.refresh_processes_specifics(own, false, ProcessRefreshKind::nothing()) == 0
        };
        is_requeued || (is_local && System::new().is_ok_and(is_gone))
    }
}

/// Removed when it is dropped. One that a killed process left is taken over, if that is sure to be safe.
#[derive(Debug)]
pub(super) struct OwnerFile(PathBuf);

impl OwnerFile {
    /// Stands in for the lock at `lock_path`, in `folder`.
    pub fn claim(folder: &Path, lock_path: &Path) -> Result<Self> {
        let [path, draft] = ["owner", "claim"].map(|ending| lock_path.with_added_extension(ending));
        let in_use = |owner: &str, file: &Path| {
            format!(
                "{} is in use by {owner}. This file system has no locks, so if that has ended, delete {}",
                folder.display(),
                file.display()
            )
        };
        // Only one process can create the draft, so only one at a time judges the owner and replaces it.
        let mut file = match File::create_new(&draft) {
            Ok(file) => file,
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                refuse!("{}", in_use("another process", &draft))
            }
            Err(cause) => return Err(Error::writing(&draft, cause)),
        };
        let (mut claimed, us) = (Self(draft), Owner::this_process());
        match fs::read(&path).map(|bytes| serde_json::from_slice::<Owner>(&bytes)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            Ok(Ok(owner)) if owner.has_ended(&us) => {}
            Ok(Ok(Owner { pid, host, .. })) => {
                refuse!("{}", in_use(&format!("process {pid} on {host}"), &path))
            }
            _ => refuse!("{}", in_use("another process", &path)),
        }
        let mut publish = || {
            file.write_all(&serde_json::to_vec(&us)?)?;
            file.sync_all()?;
            fs::rename(&claimed.0, &path)
        };
        publish().map_err(|cause| Error::writing(&path, cause))?;
        claimed.0 = path;
        Ok(claimed)
    }
}

impl Drop for OwnerFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
