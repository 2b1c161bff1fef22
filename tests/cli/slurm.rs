//! Sweeps on a real Slurm.

use std::net::TcpListener;

use super::sweeps::wait_until;
use super::*;

/// A one-node Slurm on loopback, without authentication, for the length of a test. Its GPU exists only on paper.
struct Cluster {
    folder: TempDir,
    daemons: Vec<Child>,
}

impl Cluster {
    /// With these further settings, one to a line. `None` if this machine cannot run one.
    fn start(partitions: &str) -> Option<Self> {
        let check = "test $(id -u) = 0 && command -v slurmctld && command -v slurmd && command -v sbatch";
        outside::works(Command::new("sh").args(["-c", check]), "Slurm, and root to start it").then_some(())?;
        let mut cluster = Self { folder: tempdir().unwrap(), daemons: Vec::new() };
        let (dir, host) = (cluster.folder.path().display(), succeed(Command::new("hostname").arg("-s")));
        let [controller, node] = [(); 2]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|free| free.local_addr().unwrap().port());
        let settings = format!(
            "ClusterName=test SlurmctldHost={host}(127.0.0.1) SlurmctldPort={controller} SlurmdPort={node} SlurmUser=root \
             AuthType=auth/none CredType=cred/none AuthInfo=cred_expire=5 CommunicationParameters=NoInAddrAny,NoCtldInAddrAny \
             ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none SelectType=select/cons_tres SelectTypeParameters=CR_CPU \
             SchedulerParameters=sched_interval=1,batch_sched_delay=0 SlurmdParameters=config_overrides StateSaveLocation={dir} \
             SlurmdSpoolDir={dir} SlurmctldPidFile={dir}/controller.pid SlurmdPidFile={dir}/node.pid \
             MaxArraySize=4 GresTypes=gpu",
            host = host.trim()
        );
        let nodes = format!(
            "NodeName=n1 NodeHostname={} NodeAddr=127.0.0.1 CPUs=3 Gres=gpu:1\n{partitions}\n",
            host.trim()
        );
        fs::write(cluster.folder.path().join("slurm.conf"), settings.replace(' ', "\n") + "\n" + &nodes)
            .unwrap();
        fs::write(cluster.folder.path().join("gres.conf"), "Name=gpu File=/dev/null Flags=no_gpu_env\n")
            .unwrap();
        for line in ["slurmctld -D", "slurmd -D -N n1"] {
            cluster
                .daemons
                .push(cluster.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        }
        wait_until("the node is idle", || {
            cluster.command("sinfo -h -p local -o %t").output().unwrap().stdout == b"idle\n"
        });
        Some(cluster)
    }

    fn reach<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("SLURM_CONF", self.folder.path().join("slurm.conf"))
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = bare(words.next().unwrap(), self.folder.path());
        self.reach(command.args(words));
        command
    }

    /// The tasks in a partition's queue, as `JOB_INDEX`.
    fn queue(&self, partition: &str) -> Vec<String> {
        let listing = succeed(&mut self.command(&format!("squeue -h -r -o %i -p {partition}")));
        listing.lines().map(String::from).collect()
    }

    fn drain(&self, partition: &str) {
        wait_until("the queue is empty", || self.queue(partition).is_empty());
    }

    /// A command that submits a sweep to the partition `side`.
    fn sweep_aside(&self, dir: &TempDir, flags: &[&str]) -> Command {
        let mut command = small(dir, &["sweep", "--slurm", "--partition=side", "--time=30"]);
        self.reach(command.args(flags));
        command
    }
}

/// Runs a sweep's command, and returns the jobs that it made.
#[track_caller]
fn submitted(command: &mut Command) -> Vec<String> {
    let said = succeed(command);
    said.lines().filter_map(|line| line.strip_prefix("Submitted batch job ")).map(String::from).collect()
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.command("scancel --user=root").output();
        for daemon in &mut self.daemons {
            let _ = daemon.kill().and_then(|()| daemon.wait());
        }
    }
}

#[test]
fn sweeps_keep_their_promises_on_slurm() {
    let apart = "PartitionName=local Nodes=n1 MaxCPUsPerNode=2 Default=YES\nPartitionName=side Nodes=n1 MaxCPUsPerNode=1";
    let Some(cluster) = Cluster::start(apart) else { return };
    // Both threads mostly wait for Slurm.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            arrays_fit_the_limit_keep_our_options_and_are_not_submitted_twice(&cluster);
            if cfg!(feature = "libtorch") {
                a_task_without_the_gpu_that_it_asked_for_fails(&cluster);
            }
            a_task_that_twice_finishes_no_round_fails(&cluster);
        });
        a_warned_task_is_requeued_but_not_a_cancelled_one_and_gets_the_local_results(&cluster);
    });
}

#[test]
fn a_preempted_task_is_requeued_and_loses_nothing_unless_it_is_cancelled() {
    let tiers = "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\n\
        PartitionName=local Nodes=n1 Default=YES\nPartitionName=ending Nodes=n1 PreemptMode=CANCEL\n\
        PartitionName=patient Nodes=n1 PreemptMode=CANCEL GraceTime=600\nPartitionName=urgent Nodes=n1 PriorityTier=2";
    let Some(cluster) = Cluster::start(tiers) else { return };
    for partition in ["local", "ending", "patient"] {
        let dir = tempdir().unwrap();
        let slurm = ["--slurm", "--partition", partition, "--time=30", "--cpus-per-task=3", "--threads=1"];
        let mut sweep = small(&dir, &["sweep", "--out=there", "--set=rounds=1000000"]);
        let job = &submitted(cluster.reach(sweep.args(slurm)))[0];
        let (run, log) =
            (dir.path().join("there/seed=42"), dir.path().join(format!("there/logs/{job}_0.log")));
        let has_resumed = || fs::read_to_string(&log).unwrap().contains("resuming after round");
        let shown = || succeed(&mut cluster.command(&format!("scontrol show job {job}")));
        wait_until("the task is midway", || !names(run.join("checkpoints")).is_empty());
        succeed(
            &mut cluster
                .command("sbatch --partition=urgent --cpus-per-task=3 --output=/dev/null --wrap=true"),
        );
        match partition {
            "patient" => wait_until("the grace time has begun", || shown().contains("PreemptTime=2")),
            _ => wait_until("the task is back", has_resumed),
        }
        succeed(&mut cluster.command(&format!("scancel {job}")));
        cluster.drain(partition);
        assert!(shown().contains("JobState=CANCELLED") && has_resumed() == (partition != "patient"));
        let rounds =
            format!("--set=rounds={}", json(run.join("summary.json"))["rounds_done"].as_u64().unwrap() + 1);
        for out in ["--out=there", "--out=here"] {
            succeed(&mut small(&dir, &["sweep", out, &rounds]));
        }
        assert_same_run(run, dir.path().join("here/seed=42"));
    }
}

fn a_warned_task_is_requeued_but_not_a_cancelled_one_and_gets_the_local_results(cluster: &Cluster) {
    let dir = tempdir().unwrap();
    let sweep = |out: &str, flags: &[&[&str]]| {
        succeed(cluster.reach(small(&dir, &["sweep", "--out", out]).args(flags.concat())))
    };
    let slurm = ["--slurm", "--partition=local", "--time=30", "--cpus-per-task=1"];
    let submit = |out: &str, grid: &[&str]| {
        let said = sweep(out, &[grid, &slurm]);
        said.lines().find_map(|line| line.strip_prefix("Submitted batch job ")).unwrap().to_owned()
    };
    let midway = |run: &str| {
        wait_until("a task is midway", || !names(dir.path().join(run).join("checkpoints")).is_empty());
    };
    let first_log = |out: &str, job: &str| {
        fs::read_to_string(dir.path().join(format!("{out}/logs/{job}_0.log"))).unwrap()
    };

    // A signal can take seconds to arrive, so a task that gets one must not be able to finish first.
    let endless = "--set=rounds=1000000";
    let job = submit("cancelled", &[endless]);
    midway("cancelled/seed=42");
    succeed(&mut cluster.command(&format!("scancel {job}")));
    cluster.drain("local");
    let summary = || json(dir.path().join("cancelled/seed=42/summary.json"));
    assert_eq!(summary()["status"], "interrupted");
    assert!(!first_log("cancelled", &job).contains("resuming"));
    let job =
        submit("cancelled", &[&format!("--set=rounds={}", summary()["rounds_done"].as_u64().unwrap() + 1)]);
    cluster.drain("local");
    assert!(first_log("cancelled", &job).contains("resuming") && summary()["status"] == "finished");

    let grid = |rounds| [rounds, "--vary=ppo.lr=0.001,0.002", "--seeds=1,2"];
    let runs = ["ppo.lr=0.001_seed=1", "ppo.lr=0.001_seed=2", "ppo.lr=0.002_seed=1", "ppo.lr=0.002_seed=2"];
    let job = submit("on slurm", &grid(endless));
    midway(&format!("on slurm/{}", runs[0]));
    // The others would keep the node from the requeued task.
    succeed(&mut cluster.command(&format!("scancel {job}_[1-3]")));
    // What Slurm sends ahead of the time limit.
    succeed(&mut cluster.command(&format!("scancel --batch --signal=USR1 {job}_0")));
    wait_until("the task is back", || first_log("on slurm", &job).contains("resuming after round"));
    assert!(first_log("on slurm", &job).contains("interrupted"));
    succeed(&mut cluster.command(&format!("scancel {job}")));
    cluster.drain("local");
    let summaries = runs.map(|run| dir.path().join("on slurm").join(run).join("summary.json"));
    let done = summaries.iter().filter(|path| path.exists()).map(|path| json(path)["rounds_done"].as_u64());
    let rounds = format!("--set=rounds={}", done.flatten().fold(38, u64::max) + 2);
    let grid = grid(&rounds);
    submit("on slurm", &grid);
    cluster.drain("local");
    let table = |printed: String| {
        printed.lines().filter(|line| line.starts_with('|')).map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(table(sweep("on slurm", &[&grid, &slurm])), table(sweep("here", &[&grid])));
    for run in runs {
        assert_same_run(dir.path().join("on slurm").join(run), dir.path().join("here").join(run));
    }
}

fn arrays_fit_the_limit_keep_our_options_and_are_not_submitted_twice(cluster: &Cluster) {
    let dir = tempdir().unwrap();
    let sweep = |seeds: &str, out: &str| {
        let mut command = cluster.sweep_aside(&dir, &[seeds, "--set=rounds=1", "--out", out, "--", "--hold"]);
        command.envs([
            ("SBATCH_ARRAY_INX", "0"),
            ("SBATCH_JOB_NAME", "theirs"),
            ("SBATCH_NO_REQUEUE", "1"),
            ("SBATCH_OUTPUT", "theirs.log"),
            ("SBATCH_PARTITION", "local"),
            ("SBATCH_TIMELIMIT", "5"),
            ("SQUEUE_PARTITION", "local"),
        ]);
        command
    };
    let jobs = submitted(&mut sweep("--seeds=1,2,3,4,5,6", "a sweep"));
    assert_eq!((jobs.len(), cluster.queue("side").len()), (2, 6));
    let shown = succeed(&mut cluster.command(&format!("scontrol show job {}", jobs[1])));
    for setting in ["JobName=esper-sim", "Requeue=1", "TimeLimit=00:30:00", "NumNodes=1-1"] {
        assert!(shown.contains(setting), "{setting}: {shown}");
    }

    std::os::unix::fs::symlink("a sweep", dir.path().join("link")).unwrap();
    fails(&mut sweep("--seeds=1,2,3,4,5,6", "link"), 0, &["6 runs are in the queue already"]);
    assert_eq!(cluster.queue("side").len(), 6);
    // Only a cancelled run and a new one are missing.
    succeed(&mut cluster.command(&format!("scancel {}_2", jobs[0])));
    let later = submitted(&mut sweep("--seeds=1,2,3,4,5,6,7", "a sweep"));
    assert_eq!((later.len(), cluster.queue("side").len()), (1, 7));

    succeed(&mut cluster.command(&format!("scontrol release {}_1,{}_0", jobs[1], later[0])));
    wait_until("two tasks have ended", || cluster.queue("side").len() == 5);
    let out = dir.path().join("a sweep");
    for run in ["seed=6", "seed=3"] {
        assert_eq!(json(out.join(run).join("summary.json"))["status"], "finished");
    }
    assert!(out.join(format!("logs/{}_1.log", jobs[1])).exists());

    // Nothing says which runs a job does that was submitted by hand, or by an earlier release.
    succeed(cluster.command("sbatch").arg(out.join("sweep.sbatch")));
    fails(&mut sweep("--seeds=8", "a sweep"), 0, &["none is submitted"]);
    assert_eq!(cluster.queue("side").len(), 7);
    assert_eq!(submitted(&mut sweep("--seeds=8", "another")).len(), 1);
    succeed(&mut cluster.command("scancel --partition=side"));
}

fn a_task_without_the_gpu_that_it_asked_for_fails(cluster: &Cluster) {
    use_own_binary();
    let dir = tempdir().unwrap();
    let job = &submitted(&mut cluster.sweep_aside(&dir, &["--gpus=1", "--out=sweep"]))[0];
    cluster.drain("side");
    let log = fs::read_to_string(dir.path().join(format!("sweep/logs/{job}_0.log"))).unwrap();
    assert!(log.contains("asked Slurm for a GPU") && !dir.path().join("sweep/seed=42").exists(), "{log}");
}

fn a_task_that_twice_finishes_no_round_fails(cluster: &Cluster) {
    let dir = tempdir().unwrap();
    let endless_round = ["--set=epochs=1000", "--set=training.batches_per_epoch=1000", "--out=sweep"];
    let job = &submitted(&mut cluster.sweep_aside(&dir, &endless_round))[0];
    let log = || fs::read_to_string(dir.path().join(format!("sweep/logs/{job}_0.log"))).unwrap_or_default();
    // Each start prints the scene.
    let starts = || log().matches("batches_per_epoch").count();
    for start in 1..=2 {
        wait_until("the task has started", || starts() == start);
        succeed(&mut cluster.command(&format!("scancel --batch --signal=USR1 {job}_0")));
    }
    wait_until("the task has ended or is back", || cluster.queue("side").is_empty() || starts() > 2);
    assert!(starts() == 2 && log().contains("--time must allow"), "{}", log());
    assert!(succeed(&mut cluster.command(&format!("scontrol show job {job}"))).contains("JobState=FAILED"));
}
