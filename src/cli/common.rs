//! The flags that commands share, and the scene and options that they add up to.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use esper_base::memory::Budget;
use esper_base::{Error, Result, Stop, notes, refuse};

use crate::control::policy_kind;
use crate::episode::PolicySource;
use crate::scene::{ControllerKind, Host, PolicyKind, Scene};
use crate::task::{Options, gpu_count, unusable_gpu, with_defaults};

const MAX_THREADS: usize = 1_024;
const NO_GPU: &str = "this task asked Slurm for a GPU, and libtorch sees none that it can use on this node. Run \
    `esper-sim doctor` there, or sweep with --devices cpu";

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Family {
    Contribution,
    Loss,
}

#[derive(Debug, Args)]
pub struct Common {
    /// A RON or JSON file, or a built-in scene's name [default: quick]
    #[arg(long, value_name = "FILE|NAME")]
    scene: Option<PathBuf>,
    /// Set a scene field by its dotted key to a RON value; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// The scene's seed
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// What the controller is paid for
    #[arg(long, value_name = "FAMILY", ignore_case = true)]
    reward_family: Option<Family>,
    /// Train hosts with their products in bfloat16
    #[arg(long)]
    amp: bool,
    /// Start learning from this run's policy, from a policy file, or from `general`
    #[arg(long, value_name = "RUN")]
    init_policy: Option<PathBuf>,
    /// Store a training run's episodes, for pretrain
    #[arg(long)]
    record: bool,
    /// The folder to write to [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// auto, cpu, or GPUs such as cuda:0,cuda:1 [default: auto]
    #[arg(long, value_name = "LIST")]
    pub devices: Option<String>,
    /// Worker threads; results do not depend on it [default: SLURM_CPUS_PER_TASK, or every core]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Where CIFAR-10 is, or is downloaded to, and any copies of pretrained weights [default: ESPER_DATA_DIR, or the user's cache]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Never download data or weights, as with ESPER_NO_DOWNLOAD=1
    #[arg(long)]
    no_download: bool,
    /// For the tasks of a sweep that asked Slurm for a GPU: `auto` may not mean the CPU
    #[arg(long, hide = true)]
    expect_gpu: bool,
}

impl Common {
    /// These flags, with those that came before the subcommand beneath them.
    pub fn over(self, earlier: Self) -> Self {
        Self {
            scene: self.scene.or(earlier.scene),
            set: [earlier.set, self.set].concat(),
            seed: self.seed.or(earlier.seed),
            reward_family: self.reward_family.or(earlier.reward_family),
            amp: self.amp || earlier.amp,
            init_policy: self.init_policy.or(earlier.init_policy),
            record: self.record || earlier.record,
            out: self.out.or(earlier.out),
            devices: self.devices.or(earlier.devices),
            threads: self.threads.or(earlier.threads),
            data_dir: self.data_dir.or(earlier.data_dir),
            no_download: self.no_download || earlier.no_download,
            expect_gpu: self.expect_gpu || earlier.expect_gpu,
        }
    }

    /// These flags, with a `--set` for any `--group`.
    pub fn grouped_by(mut self, group: Option<&str>) -> Self {
        self.set.extend(group.map(|group| format!("data.group={group:?}")));
        self
    }

    /// The scene of a command that trains; `quick` without `--scene`.
    pub fn scene(&self) -> Result<Scene> {
        with_defaults(self.written_scene()?)
    }

    /// The same before it is checked, and before it gets slots if it names none.
    pub fn written_scene(&self) -> Result<Scene> {
        self.written_scene_or(|| Scene::built_in("quick"))
    }

    /// The scene of a command that only plays; `policy`'s or else `quick` without `--scene`.
    pub fn scene_to_play(&self, policy: Option<&PolicySource>) -> Result<Scene> {
        if self.init_policy.is_some() || self.record {
            refuse!("--init-policy and --record are for training; this command takes --policy");
        }
        policy.map_or_else(|| self.scene(), |policy| self.scene_or(|| policy.scene()))
    }

    /// What `fit` starts from: the `usual` scene for its data, with the settings that it leaves to users.
    pub fn scene_to_fit(&self, usual: Scene) -> Result<Scene> {
        if self.scene.is_some() || self.init_policy.is_some() || self.record || self.reward_family.is_some() {
            refuse!(
                "fit writes its own scene, so it takes no --scene, --init-policy, --record or --reward-family"
            );
        }
        for key in self.set.iter().filter_map(|assignment| Some(assignment.split_once('=')?.0.trim())) {
            let is_chosen = ["data.source", "data.source.path", "data.source.size"].contains(&key);
            let is_of_import =
                ["host.mean", "host.deviation"].contains(&key) && matches!(usual.host, Host::Onnx { .. });
            if is_chosen || !(is_of_import || key.starts_with("data.") || key.starts_with("engine.")) {
                refuse!(
                    "--set {key}: fit chooses that; it takes data.* and engine.* fields, such as data.size"
                );
            }
        }
        self.written_scene_or(|| Ok(usual))
    }

    pub fn scene_or(&self, default: impl FnOnce() -> Result<Scene>) -> Result<Scene> {
        with_defaults(self.written_scene_or(default)?)
    }

    fn written_scene_or(&self, default: impl FnOnce() -> Result<Scene>) -> Result<Scene> {
        let mut scene = self.scene.as_ref().map_or_else(default, Scene::load)?;
        let mut settings = Vec::new();
        for assignment in &self.set {
            let Some((key, value)) = assignment.split_once('=') else {
                refuse!("--set {assignment}: expected KEY=VALUE")
            };
            settings.push((key.trim(), value));
        }
        scene.set_all(&settings)?;
        scene.seed = self.seed.unwrap_or(scene.seed);
        scene.engine.amp |= self.amp;
        scene.telemetry.record |= self.record;
        if let Some(source) = &self.init_policy {
            if scene.controller != ControllerKind::Ppo {
                refuse!("--init-policy needs the controller Ppo; add --set controller=Ppo");
            }
            scene.ppo.init_policy = Some(source.clone());
            scene.anchor_paths(Path::new(""))?;
        }
        // One that cannot be read is named when it is needed.
        if let Some(Ok(PolicyKind::PerSlot)) = scene.ppo.init_policy.as_deref().map(policy_kind) {
            scene.ppo.policy = PolicyKind::PerSlot;
        }
        if let Some(family) = self.reward_family {
            scene.set("reward.family", &format!("{family:?}"))?;
        }
        Ok(scene)
    }

    pub fn options(&self, stop: &Stop) -> Result<Options> {
        let budget = Some(Budget { threads: self.threads()?, runs: 1, is_elsewhere: false });
        let mut options = Options { stop: stop.clone(), budget, ..Options::default() };
        options.devices = self.devices.as_deref().map_or(Ok(options.devices), str::parse)?;
        if self.devices.as_deref().map(str::trim) != Some("cpu") {
            unusable_gpu().into_iter().for_each(notes::warn);
            if self.expect_gpu && gpu_count() == 0 {
                return Err(Error::Failure(NO_GPU.to_owned()));
            }
        }
        options.store.folder = self.data_dir.clone().unwrap_or(options.store.folder);
        options.store.download &= !self.no_download;
        Ok(options)
    }

    /// Whether any flag is about a scene or its output, and not about the machine.
    pub fn describes_a_run(&self) -> bool {
        let has_paths = [&self.scene, &self.init_policy, &self.out].into_iter().any(Option::is_some);
        has_paths
            || !self.set.is_empty()
            || self.seed.is_some()
            || self.reward_family.is_some()
            || self.amp
            || self.record
    }

    pub fn threads(&self) -> Result<usize> {
        let allotted = || std::env::var("SLURM_CPUS_PER_TASK").ok()?.parse::<NonZeroUsize>().ok();
        let default =
            || allotted().or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
        match self.threads {
            Some(threads) if !(1..=MAX_THREADS).contains(&threads) => {
                refuse!("--threads is {threads}; it must be from 1 to {MAX_THREADS}")
            }
            threads => Ok(threads.unwrap_or_else(default)),
        }
    }

    /// The flags that describe the machine, for the tasks of a job array, which run on another.
    pub fn take_machine_flags(&mut self) -> Vec<String> {
        let devices = self.devices.take().map(|devices| format!("--devices={devices}"));
        devices.into_iter().chain(self.threads.map(|threads| format!("--threads={threads}"))).collect()
    }

    /// `--out`, or a new folder under `runs/` that is named for `what` is being done.
    pub fn out(&self, what: &str) -> Result<PathBuf> {
        if let Some(out) = &self.out {
            return Ok(out.clone());
        }
        let runs = Path::new("runs");
        let unwritable = |cause| {
            Error::Input(format!("cannot make a folder under {}: {cause}; give --out", runs.display()))
        };
        std::fs::create_dir_all(runs).map_err(unwritable)?;
        let mut number = 1;
        loop {
            // Creating it is what reserves the name against a process that starts at the same time.
            let path = runs.join(format!("{what}-{number}"));
            match std::fs::create_dir(&path) {
                Err(cause) if cause.kind() == std::io::ErrorKind::AlreadyExists => number += 1,
                result => return result.map(|()| path).map_err(unwritable),
            }
        }
    }
}
