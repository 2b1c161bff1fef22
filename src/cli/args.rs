//! The commands, and the flags that belong to one of them.

use std::path::PathBuf;

use clap::{Arg, Args, Parser, Subcommand};

use super::common::Common;
use crate::compare::Control;
use crate::ppo::Method;

const EXAMPLES: &str = "\
Examples:
  esper-sim fit pets/ --out runs/pets             the best small network for a folder of images
  esper-sim predict runs/pets new.jpg             classify with it
  esper-sim export runs/pets --out pets-model     the model alone, to hand on
  esper-sim --out runs/quick                      train on the built-in scene; run it again to resume
  esper-sim watch runs/quick                      follow that from another terminal
  esper-sim --scene cifar3slot --set envs=32      train on CIFAR-10
  esper-sim check --layers --scene resnet8        show a host's layers, and where seeds can grow
  esper-sim compare --policy runs/quick           is the policy better than the alternatives?
  esper-sim grow --policy runs/quick              grow one network and export it
  esper-sim grow --policy general --scene my.ron  the same with the built-in policy, on any host
  esper-sim sweep --vary ppo.lr=1e-4,1e-3 --seeds 1,2,3 --out runs/lr
  esper-sim record --set controller=Heuristic --episodes 256 --out runs/heuristic
  esper-sim pretrain runs/heuristic --method clone --out runs/clone
  esper-sim doctor                                does this machine, and each GPU in it, work?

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
    /// Find and train the best small network for your data
    #[command(mut_args(for_fit))]
    Fit {
        #[command(flatten)]
        fit: FitArgs,
        #[command(flatten)]
        common: Common,
    },
    /// Classify images, series or a table's rows with a fitted or grown network
    Predict(PredictArgs),
    /// Copy a fitted or grown network out of its run, without any example, picture or path
    Export {
        /// The folder that fit or grow wrote
        #[arg(value_name = "RUN")]
        run: PathBuf,
        /// The folder to write to
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
        /// Fix the size of model.onnx's batch, as tools for small devices want
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=65_536))]
        batch: Option<u32>,
    },
    /// Print the resolved scene; run nothing
    Check {
        #[command(flatten)]
        common: Common,
        /// Print JSON instead of RON
        #[arg(long)]
        json: bool,
        /// Print the host's layers and its places for slots instead; this reads your own data
        #[arg(long)]
        layers: bool,
    },
    /// Play controllers side by side on the same unseen episodes
    Compare {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        compare: CompareArgs,
    },
    /// Grow one network and export it
    Grow {
        #[command(flatten)]
        common: Common,
        /// `general`, or a trained run or its policy file, which also gives the default scene [default: the scene's controller]
        #[arg(long, value_name = "RUN")]
        policy: Option<PathBuf>,
        /// Keep each group in one part, as --set data.group does
        #[arg(long, value_name = "GROUP")]
        group: Option<String>,
        /// Then train the shape that it found from the start, and export the better of the two by validation
        #[arg(long)]
        retrain: bool,
    },
    /// Play a controller and store its episodes
    Record {
        #[command(flatten)]
        common: Common,
        /// `general`, or a trained run or its policy file, which also gives the default scene [default: the scene's controller]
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
    /// Show a run, a fit or a sweep live, or as it ended; it only reads the folder
    Watch {
        /// Its folder
        #[arg(value_name = "RUN")]
        run: PathBuf,
    },
    /// Run a grid of settings and seeds, here or on Slurm
    Sweep {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        sweep: SweepArgs,
    },
    /// Check this machine's libraries and GPUs, and time them; the output suits a bug report
    #[command(mut_args(for_doctor))]
    Doctor {
        #[command(flatten)]
        common: Common,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// `fit` writes its own scene, so the flags for one are out of its help.
fn for_fit(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "scene" | "reward_family" | "init_policy" | "record" => flag.hide(true),
        "set" => flag.help("Set a scene's data.* or engine.* field, such as data.size=48; repeatable"),
        "seed" => flag.help("The root of every random stream [default: 42]"),
        "threads" => flag.help("Worker threads [default: SLURM_CPUS_PER_TASK, or every core]"),
        _ => flag,
    }
}

fn for_doctor(flag: Arg) -> Arg {
    let is_for_scenes = !["devices", "threads"].contains(&flag.get_id().as_str());
    flag.hide(is_for_scenes)
}

#[derive(Debug, Args)]
pub struct FitArgs {
    /// A folder of class folders, IDX files, CIFAR-10, an .npz or a table; or `cifar10`, or `demo`
    #[arg(value_name = "DATA")]
    pub data: PathBuf,
    /// A table's column of classes
    #[arg(long, value_name = "COLUMN")]
    pub label: Option<String>,
    /// Keep each group in one part: a table's column, an array, or a regular expression on images' names
    #[arg(long, value_name = "GROUP")]
    pub group: Option<String>,
    /// Where to start: `auto`, `scratch`, a pretrained network's name, an ONNX file or an earlier run
    #[arg(long, value_name = "START", default_value = "auto")]
    pub from: PathBuf,
    /// The most parameters that the network may have
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    pub max_parameters: usize,
    /// The most multiply-adds that it may take on one example
    #[arg(long, value_name = "N")]
    pub max_multiply_adds: Option<usize>,
    /// The most values that it may hold at once, for one example
    #[arg(long, value_name = "N")]
    pub max_activations: Option<usize>,
    /// How long to take, reading the data included
    #[arg(long, value_name = "M", default_value_t = 5.0, allow_negative_numbers = true)]
    pub minutes: f64,
}

#[derive(Debug, Args)]
pub(super) struct PredictArgs {
    /// The folder that fit, grow or export wrote
    #[arg(value_name = "RUN")]
    pub run: PathBuf,
    /// Images and folders of them, or one table, or one .npz
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// Print CSV, with every class's probability
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    /// Print JSON, with every class's probability
    #[arg(long)]
    pub json: bool,
}

#[derive(Debug, Args)]
pub struct CompareArgs {
    /// `general`, a trained run, its policy file, or a sweep of runs; repeatable. The first gives the default scene
    #[arg(long, value_name = "RUN")]
    pub policy: Vec<PathBuf>,
    /// Episodes for each controller; with a variety, each has a task of its own
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u32).range(2..=100_000))]
    pub episodes: u32,
    /// Controls to leave out
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub skip: Vec<Control>,
    /// Random plans that the search control tries; 0 leaves it out
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(..=1_000))]
    pub search: u32,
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
