//! The flags, and the scene and options that they add up to.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::error::{Error, Result, refuse};
use crate::ppo::Method;
use crate::scene::{ControllerKind, RewardFamily, Scene};
use crate::sim::Options;
use crate::stop::Stop;
use crate::study::{Control, PolicySource};

const MAX_THREADS: usize = 1_024;

const EXAMPLES: &str = "\
Examples:
  esper-sim --out runs/quick                      train on the built-in scene; run it again to resume
  esper-sim --scene cifar3slot --set envs=32      train on CIFAR-10
  esper-sim compare --policy runs/quick           is the policy better than the alternatives?
  esper-sim grow --policy runs/quick              grow one network and export it
  esper-sim sweep --vary ppo.lr=1e-4,1e-3 --seeds 1,2,3 --out runs/lr
  esper-sim record --set controller=Heuristic --episodes 256 --out runs/heuristic
  esper-sim pretrain runs/heuristic --method clone --out runs/clone

Exit status: 0 done, 2 bad input, 1 other failure, 128 + the signal when stopped.";

/// Trains a controller that grows neural networks while they train.
#[derive(Debug, Parser)]
#[command(name = "esper-sim", after_help = EXAMPLES, max_term_width = 110)]
pub(super) struct Cli {
    #[command(flatten)]
    pub common: Common,
    /// Print the version, the libtorch in use and the GPUs it sees
    #[arg(long, short = 'V')]
    pub version: bool,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Print the resolved scene; run nothing
    Check {
        #[command(flatten)]
        common: Common,
        /// Print JSON instead of RON
        #[arg(long)]
        json: bool,
    },
    /// Play controllers side by side on the same unseen episodes
    Compare {
        #[command(flatten)]
        common: Common,
        /// A trained run or its policy file; repeatable. The first gives the default scene
        #[arg(long, value_name = "RUN")]
        policy: Vec<PathBuf>,
        /// Episodes for each controller
        #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(2..=100_000))]
        episodes: u32,
        /// Controls to leave out
        #[arg(long, value_name = "NAMES", value_delimiter = ',')]
        skip: Vec<Control>,
    },
    /// Grow one network and export it
    Grow {
        #[command(flatten)]
        common: Common,
        /// A trained run or its policy file, which also gives the default scene [default: the scene's controller]
        #[arg(long, value_name = "RUN")]
        policy: Option<PathBuf>,
    },
    /// Play a controller and store its episodes
    Record {
        #[command(flatten)]
        common: Common,
        /// A trained run or its policy file, which also gives the default scene [default: the scene's controller]
        #[arg(long, value_name = "RUN")]
        policy: Option<PathBuf>,
        /// Episodes to store
        #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
        episodes: u32,
    },
    /// Learn a policy from recorded episodes
    Pretrain {
        #[command(flatten)]
        common: Common,
        /// Recordings, or folders or runs that hold them. The first gives the default scene
        #[arg(value_name = "RECORDING", required = true)]
        recordings: Vec<PathBuf>,
        /// How to learn
        #[arg(long, default_value = "iql", ignore_case = true)]
        method: Method,
        /// Gradient steps, each on 16 episodes
        #[arg(long, value_name = "N", default_value_t = 1_000, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
        updates: u32,
    },
    /// Write one HTML page about runs, sweeps or comparisons
    Report {
        /// Their folders
        #[arg(value_name = "RUN", required = true)]
        runs: Vec<PathBuf>,
        /// An .html file or a folder to write to [default: report.html in the first RUN]
        #[arg(long, value_name = "PATH")]
        out: Option<PathBuf>,
    },
    /// Run a grid of settings and seeds, here or on Slurm
    Sweep {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        sweep: SweepArgs,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, Args)]
pub(super) struct SweepArgs {
    /// A scene key and its values; repeatable
    #[arg(long, value_name = "KEY=A,B")]
    pub vary: Vec<String>,
    /// The seeds to run each setting with [default: the scene's]
    #[arg(long, value_name = "1,2,3", value_delimiter = ',', conflicts_with = "seed")]
    pub seeds: Vec<u64>,
    /// Submit the unfinished runs as a Slurm job array
    #[arg(long, help_heading = "Slurm")]
    pub slurm: bool,
    /// Print the batch script; write and submit nothing
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    pub dry_run: bool,
    /// sbatch's --partition
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    partition: Option<String>,
    /// sbatch's --time, for each turn of a task
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    time: Option<String>,
    /// sbatch's --gpus, for each task
    #[arg(long, requires = "slurm", help_heading = "Slurm")]
    gpus: Option<String>,
    /// sbatch's --cpus-per-task
    #[arg(long, requires = "slurm", help_heading = "Slurm", value_name = "N")]
    cpus_per_task: Option<String>,
    /// Any other options for sbatch, each as --name=value
    #[arg(last = true, requires = "slurm", value_name = "SBATCH OPTIONS", help_heading = "Slurm")]
    others: Vec<String>,
}

impl SweepArgs {
    pub fn sbatch_options(&self) -> Vec<String> {
        let named = [
            ("partition", &self.partition),
            ("time", &self.time),
            ("gpus", &self.gpus),
            ("cpus-per-task", &self.cpus_per_task),
        ];
        let named =
            named.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
        named.chain(self.others.iter().cloned()).collect()
    }
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Family {
    Contribution,
    Loss,
}

#[derive(Debug, Args)]
pub(super) struct Common {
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
    /// Train hosts under bf16 autocast
    #[arg(long)]
    amp: bool,
    /// Start learning from this run's policy, or from a policy file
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
    /// Where CIFAR-10 is, or is downloaded to [default: ESPER_DATA_DIR, or the user's cache]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Never download data, as with ESPER_NO_DOWNLOAD=1
    #[arg(long)]
    no_download: bool,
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
        }
    }

    /// The scene of a command that trains; `quick` without `--scene`.
    pub fn scene(&self) -> Result<Scene> {
        self.scene_or(|| Scene::built_in("quick"))
    }

    /// The scene of a command that only plays; `policy`'s or else `quick` without `--scene`.
    pub fn scene_to_play(&self, policy: Option<&PolicySource>) -> Result<Scene> {
        if self.init_policy.is_some() || self.record {
            refuse!("--init-policy and --record are for training; this command takes --policy");
        }
        policy.map_or_else(|| self.scene(), |policy| self.scene_or(|| policy.scene()))
    }

    pub fn scene_or(&self, default: impl FnOnce() -> Result<Scene>) -> Result<Scene> {
        let mut scene = self.scene.as_ref().map_or_else(default, Scene::load)?;
        for assignment in &self.set {
            let Some((key, value)) = assignment.split_once('=') else {
                refuse!("--set {assignment}: expected KEY=VALUE")
            };
            scene.set(key.trim(), value)?;
        }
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
        scene.reward.family = match self.reward_family {
            Some(Family::Contribution) => RewardFamily::Contribution,
            Some(Family::Loss) => RewardFamily::Loss,
            None => scene.reward.family,
        };
        Ok(scene)
    }

    pub fn options(&self, stop: &Stop) -> Result<Options> {
        let mut options = Options { stop: stop.clone(), ..Options::default() };
        options.devices = self.devices.as_deref().map_or(Ok(options.devices), str::parse)?;
        options.store.folder = self.data_dir.clone().unwrap_or(options.store.folder);
        options.store.download &= !self.no_download;
        Ok(options)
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
