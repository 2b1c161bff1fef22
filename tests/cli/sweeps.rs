use std::net::TcpListener;
use std::time::Duration;

use super::*;

#[test]
fn a_sweep_outlives_a_failed_run_and_redoes_only_what_is_unfinished() {
    let dir = tempdir().unwrap();
    let sweep = || {
        small(
            &dir,
            &[
                "sweep",
                "--vary=host.widths=[2,2,2],[4,4,4]",
                "--vary=ppo.lr=0.001",
                "--seeds=1,2",
                "--out=sweep",
            ],
        )
    };
    let table = succeed(&mut sweep());
    assert!(table.contains("| [4,4,4]") && table.matches("2 of 2").count() == 2, "{table}");
    let runs: Vec<_> = json(dir.path().join("sweep/sweep.json"))["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| dir.path().join("sweep").join(run["folder"].as_str().unwrap()))
        .collect();
    succeed(&mut small(
        &dir,
        &["--set=host.widths=[4,4,4]", "--set=ppo.lr=0.001", "--seed=2", "--out=alone"],
    ));
    assert_same_run(&runs[3], dir.path().join("alone"));

    let untouched = fs::metadata(runs[1].join("summary.json")).unwrap().modified().unwrap();
    [0, 3].iter().for_each(|&run| fs::remove_dir_all(&runs[run]).unwrap());
    fs::write(&runs[0], "a file where a folder should be").unwrap();
    fails(&mut sweep(), 1, &["1 of 2 runs failed"]);
    assert_same_run(&runs[3], dir.path().join("alone"));
    assert_eq!(fs::metadata(runs[1].join("summary.json")).unwrap().modified().unwrap(), untouched);
}

const NASTY: &str = r#"a "b" 'c' $(touch pwned) `touch pwned` %j"#;

#[test]
fn a_batch_script_keeps_names_as_text() {
    let dir = tempdir().unwrap();
    let vary = format!("--vary=slots=[(name: {NASTY:?}, block: 0)]");
    let script = succeed(&mut small(
        &dir,
        &[
            "sweep",
            &vary,
            "--out",
            NASTY,
            "--slurm",
            "--dry-run",
            "--time=5",
            "--",
            "--comment=$(touch pwned)",
        ],
    ));
    assert!(
        script.contains("#SBATCH --time=5\n#SBATCH --comment=\"$(touch pwned)\"\n")
            && names(dir.path()).is_empty(),
        "{script}"
    );
    succeed(bare("/bin/bash", dir.path()).env("SLURM_ARRAY_TASK_ID", "0").args(["-c", &script]));
    assert_eq!(names(dir.path()), [NASTY]);
    let run = dir.path().join(NASTY).join(&names(dir.path().join(NASTY))[0]);
    assert_eq!(json(run.join("summary.json"))["slots"][0], NASTY);
    fails(
        &mut small(&dir, &["sweep", "--out=x", "--slurm", "--dry-run", "--partition=a\ntouch pwned"]),
        2,
        &["must be one line"],
    );
}

/// A one-node Slurm on loopback, without authentication, for the length of a test.
struct Cluster {
    folder: TempDir,
    daemons: Vec<Child>,
}

impl Cluster {
    fn start() -> Self {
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
             SlurmdSpoolDir={dir} SlurmctldPidFile={dir}/controller.pid SlurmdPidFile={dir}/node.pid",
            host = host.trim()
        );
        let nodes = format!(
            "NodeName=n1 NodeHostname={} NodeAddr=127.0.0.1 CPUs=2\nPartitionName=local Nodes=n1 Default=YES State=UP\n",
            host.trim()
        );
        fs::write(cluster.folder.path().join("slurm.conf"), settings.replace(' ', "\n") + "\n" + &nodes)
            .unwrap();
        for line in ["slurmctld -D", "slurmd -D -N n1"] {
            cluster
                .daemons
                .push(cluster.command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        }
        wait_until("the node is idle", || {
            cluster.command("sinfo -h -o %t").output().unwrap().stdout == b"idle\n"
        });
        cluster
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

    fn drain(&self) {
        wait_until("the queue is empty", || succeed(&mut self.command("squeue -h")).is_empty());
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.command("scancel --partition=local").output();
        for daemon in &mut self.daemons {
            let _ = daemon.kill().and_then(|()| daemon.wait());
        }
    }
}

pub(super) fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let polls = std::iter::repeat_with(|| std::thread::sleep(Duration::from_millis(100)));
    assert!(polls.take(4_000).any(|()| done()), "gave up waiting until {what}");
}

#[test]
fn slurm_requeues_a_warned_task_but_not_a_cancelled_one_and_gets_the_local_results() {
    if !outside::works(
        Command::new("sh").args([
            "-c",
            "test $(id -u) = 0 && command -v slurmctld && command -v slurmd && command -v sbatch",
        ]),
        "Slurm, and root to start it",
    ) {
        return;
    }
    let (dir, cluster) = (tempdir().unwrap(), Cluster::start());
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
    cluster.drain();
    let summary = || json(dir.path().join("cancelled/seed=42/summary.json"));
    assert_eq!(summary()["status"], "interrupted");
    assert!(!first_log("cancelled", &job).contains("resuming"));
    let job =
        submit("cancelled", &[&format!("--set=rounds={}", summary()["rounds_done"].as_u64().unwrap() + 1)]);
    cluster.drain();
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
    cluster.drain();
    let summaries = runs.map(|run| dir.path().join("on slurm").join(run).join("summary.json"));
    let done = summaries.iter().filter(|path| path.exists()).map(|path| json(path)["rounds_done"].as_u64());
    let rounds = format!("--set=rounds={}", done.flatten().fold(38, u64::max) + 2);
    let grid = grid(&rounds);
    submit("on slurm", &grid);
    cluster.drain();
    let table = |printed: String| {
        printed.lines().filter(|line| line.starts_with('|')).map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(table(sweep("on slurm", &[&grid, &slurm])), table(sweep("here", &[&grid])));
    for run in runs {
        assert_same_run(dir.path().join("on slurm").join(run), dir.path().join("here").join(run));
    }
}
