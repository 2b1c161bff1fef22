//! `watch`: as a still picture in a pipe, and live in tmux.

use std::io::{Seek, SeekFrom, Write};
use std::time::{Duration, SystemTime};

use super::sweeps::wait_until;
use super::*;

fn still(dir: &TempDir, run: &str) -> String {
    succeed(&mut esper(dir, &["watch", run]))
}

#[track_caller]
fn assert_shows(picture: &str, parts: &[&str]) {
    let words = picture.split_whitespace().collect::<Vec<_>>().join(" ");
    parts.iter().for_each(|part| assert!(words.contains(part), "no {part:?} in\n{picture}"));
}

fn rewrite(log: PathBuf, change: impl Fn(&mut Value)) {
    let mut all = lines(&log);
    all.iter_mut().for_each(change);
    fs::write(log, all.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
}

#[test]
fn a_finished_run_is_shown_as_its_logs_tell_it_and_is_not_touched() {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["--out=run"]));
    let (run, before) = (dir.path().join("run"), contents(dir.path()));
    let picture = still(&dir, "run");
    assert!(contents(dir.path()) == before);

    let metrics = lines(run.join("metrics.jsonl"));
    let [score, unchanged] =
        [&metrics[2]["val_score"], &metrics[0]["static_val_score"]].map(|value| value.as_f64().unwrap());
    let title = format!("Score {score:.1}, static {unchanged:.1}: {:+.1}", score - unchanged);
    assert_shows(&picture, &["finished", "3/3 rounds", &title, "approx_kl", "early mid late"]);
    let events: Vec<_> =
        lines(run.join("events.jsonl")).into_iter().filter(|event| event["round"] == 3).collect();
    let seeds: Vec<_> =
        events.iter().filter(|event| event["kind"] == "seed" && event["epoch"] == 8).collect();
    assert!(seeds.iter().any(|seed| seed["alpha"] != 0.0));
    for seed in seeds {
        let row = picture.lines().find(|line| line.starts_with(&format!("{}  ", seed["env"]))).unwrap();
        let cell =
            &row.chars().skip(10 + 30 * seed["slot"].as_u64().unwrap() as usize).take(29).collect::<String>();
        let (stage, blueprint) = (seed["stage"].as_str().unwrap(), seed["blueprint"].as_str().unwrap());
        assert!(cell.starts_with(&stage[..4]), "{seed}\n{picture}");
        assert_shows(cell, &[&format!("{:.2} {blueprint}", seed["alpha"].as_f64().unwrap())]);
    }
    let last = events.iter().rfind(|event| event["kind"] == "decision" && event["op"] != "Wait").unwrap();
    let newest = picture.split("Latest decisions").nth(1).unwrap().lines().nth(1).unwrap();
    assert_shows(newest, &[&format!("epoch {} env", last["epoch"]), "p(op)="]);

    // A terabyte could not be read through.
    for log in ["events.jsonl", "metrics.jsonl"] {
        let (whole, mut file) = (fs::read(run.join(log)).unwrap(), fs::File::create(run.join(log)).unwrap());
        file.seek(SeekFrom::Start(1 << 40)).unwrap();
        file.write_all(&[b"\n", &whole[..], b"{\"format\":1,\"round\":4,\"ep"].concat()).unwrap();
    }
    assert_eq!(still(&dir, "run"), picture);
}

#[test]
fn what_is_out_of_range_is_marked_and_a_run_that_has_gone_silent_is_named() {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["--out=run"]));
    let run = dir.path().join("run");
    assert!(!still(&dir, "run").contains('!'));
    rewrite(run.join("metrics.jsonl"), |round| {
        round["round"] = (round["round"].as_u64().unwrap() + 20).into();
        (round["approx_kl"], round["explained_variance"], round["ratio_max"]) =
            (0.08.into(), 0.1.into(), Value::Null);
        round["time"] = serde_json::json!({"seconds": 10.0, "env_steps_per_s": 2.4});
    });
    let (summary, scene) = (run.join("summary.json"), run.join("scene.ron"));
    fs::write(&summary, fs::read_to_string(&summary).unwrap().replace("finished", "running")).unwrap();
    fs::write(&scene, fs::read_to_string(&scene).unwrap().replace("rounds: 3,", "rounds: 53,")).unwrap();
    let picture = still(&dir, "run");
    assert_shows(
        &picture,
        &["0.080 ! high", "0.100 ! low", "- ! NaN", "23/53 rounds, 2.4 env-steps/s, 5 minutes left"],
    );
    assert_eq!(picture.matches('!').count(), 3);

    for file in ["summary.json", "metrics.jsonl", "events.jsonl"] {
        let file = fs::File::options().append(true).open(run.join(file)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(3 * 3_600)).unwrap();
    }
    let picture = still(&dir, "run");
    assert!(picture.contains("silent for 3 hours") && !picture.contains(" left"), "{picture}");
}

#[test]
fn every_kind_of_folder_is_shown_or_refused_by_name() {
    let dir = variety::project();
    succeed(&mut variety::many(&dir, &["--out=many"]));
    let last = lines(dir.path().join("many/metrics.jsonl")).remove(2);
    let lead = format!("Score over static {:+.1}", last["val_score_over_static"].as_f64().unwrap());
    assert_shows(&still(&dir, "many"), &[&lead, last["tasks"][0]["slots"][0].as_str().unwrap()]);

    succeed(&mut small(&dir, &["--set=telemetry.events=Anomalies", "--out=quiet"]));
    assert_shows(&still(&dir, "quiet"), &["3/3 rounds", "telemetry.events"]);
    succeed(&mut small(&dir, &["--set=telemetry.every=2", "--out=thinned"]));
    assert_shows(&still(&dir, "thinned"), &["3/3 rounds", "in round 2 (1 in 2 is logged), epoch 8"]);

    let released = released::unpacked("studies-1");
    assert_shows(&still(&released, "grown"), &["finished", "8/8 epochs", "mid Fossilized ConvLight 1.00"]);
    assert_shows(&still(&released, "swept"), &["2/2 runs", "envs=2 seed=42"]);
    fails(&mut esper(&released, &["watch", "compared"]), 2, &["comparison", "report.html"]);
    fails(&mut esper(&released, &["watch", "nowhere"]), 2, &["nowhere", "no run"]);
    fs::write(released.path().join("grown/summary.json"), "{").unwrap();
    fails(&mut esper(&released, &["watch", "grown"]), 2, &["summary.json", "damaged"]);
}

#[test]
fn a_fit_is_shown_while_it_races_and_when_it_has_ended() {
    let dir = tempdir().unwrap();
    fs::copy("scenes/examples/orchard.csv", dir.path().join("orchard.csv")).unwrap();
    let fit = fit::short_fit(&dir, &["orchard.csv", "--label=grade"]);
    resume::signal(&mut start(&mut fit(), "racing"), "TERM");
    assert_shows(&still(&dir, "run"), &["interrupted", "racing", "left", "Candidates, best first"]);
    succeed(&mut fit());
    let mut record = json(dir.path().join("run/fit.json"));
    let result = format!("test accuracy {:.1}%", record["test"]["accuracy"].as_f64().unwrap());
    assert_shows(&still(&dir, "run"), &["finished", &result, "The winner's validation accuracy"]);
    let mut best = record["candidates"][0].clone();
    (best["network"], best["passed_heat"], best["trials"]) = ("the furthest".into(), true.into(), 999.into());
    record["candidates"].as_array_mut().unwrap().push(best);
    fs::write(dir.path().join("run/fit.json"), record.to_string()).unwrap();
    assert!(
        still(&dir, "run")
            .split("runs network")
            .nth(1)
            .unwrap()
            .lines()
            .nth(1)
            .unwrap()
            .ends_with("the furthest")
    );
}

#[test]
fn a_sweeps_runs_are_measured_against_their_own_rounds() {
    let dir = tempdir().unwrap();
    succeed(&mut small(&dir, &["sweep", "--vary=rounds=1,2", "--out=swept"]));
    assert_shows(&still(&dir, "swept"), &["2/2 runs", "finished 1/1", "finished 2/2"]);
    let plan = dir.path().join("swept/sweep.json");
    fs::write(&plan, fs::read_to_string(&plan).unwrap().replace("\"2\"", "\"6\"")).unwrap();
    assert_shows(&still(&dir, "swept"), &["nothing is running", "1/2 runs", "waiting 2/6"]);
}

#[test]
fn a_first_round_has_a_speed_and_later_alarms_hide_no_episode() {
    let dir = tempdir().unwrap();
    succeed(&mut small(
        &dir,
        &["--set=rounds=1", "--set=gates=Strict", "--set=controller=Random", "--set=epochs=20", "--out=run"],
    ));
    let run = dir.path().join("run");
    let mut events = lines(run.join("events.jsonl"));
    let refused = events.iter().find(|event| event["succeeded"] == false).unwrap().clone();
    assert!(still(&dir, "run").matches(" (refused): ").count() > 0, "{refused}");

    events.retain(|event| event["epoch"].as_u64() <= Some(5));
    events.push(serde_json::json!({"round": 2, "epoch": 1, "env": 0, "kind": "rollback"}));
    fs::write(run.join("events.jsonl"), events.iter().map(|line| format!("{line}\n")).collect::<String>())
        .unwrap();
    fs::remove_file(run.join("metrics.jsonl")).unwrap();
    let mut summary = json(run.join("summary.json"));
    (summary["status"], summary["rounds_done"]) = ("running".into(), 0.into());
    fs::write(run.join("summary.json"), summary.to_string()).unwrap();
    let written = fs::metadata(run.join("events.jsonl")).unwrap().modified().unwrap();
    let scene = fs::File::options().append(true).open(run.join("scene.ron")).unwrap();
    scene.set_modified(written - Duration::from_secs(10)).unwrap();
    assert_shows(
        &still(&dir, "run"),
        &["5/20 epochs, 1.5 env-steps/s, 30 seconds left", "in round 1, epoch 5"],
    );
}

/// A server of its own, with one shell at 80x24.
struct Tmux<'a>(&'a TempDir);

impl<'a> Tmux<'a> {
    fn start(dir: &'a TempDir) -> Option<Self> {
        let tmux = outside::works(Command::new("tmux").arg("-V"), "tmux").then(|| Self(dir))?;
        tmux.run(&["new-session", "-d", "-x80", "-y24", "sh"]);
        Some(tmux)
    }

    fn command(&self) -> Command {
        let mut command = bare("tmux", self.0.path());
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("LANG", "C.UTF-8").env("ESPER", program());
        command.args(["-u", "-f/dev/null", "-Ssocket"]);
        command
    }

    fn run(&self, arguments: &[&str]) -> String {
        succeed(self.command().args(arguments))
    }

    fn press(&self, keys: &[&str]) {
        self.run(&[&["send-keys"], keys].concat());
    }

    /// Waits until the screen has `text`, and returns it.
    fn shows(&self, text: &str) -> String {
        let mut screen = String::new();
        wait_until(text, || {
            screen = self.run(&["capture-pane", "-p"]);
            screen.contains(text)
        });
        screen
    }

    fn state(&self) -> String {
        self.run(&["display", "-p", "#{alternate_on} #{cursor_flag} #{pane_title}"])
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}

#[test]
fn in_a_terminal_it_follows_a_resume_and_a_resize_obeys_no_name_and_restores_everything() {
    let dir = tempdir().unwrap();
    let Some(tmux) = Tmux::start(&dir) else { return };
    let (run, codes) = ("--out=run\u{1b}]2;by folder\u{7}", r"\u{1b}]2;by slot\u{7}\u{1b}[2J\u{9b}2J\n");
    let slots = format!(r#"--set=slots=[(name: "odd{codes}", block: 0)]"#);
    succeed(&mut small(&dir, &[&slots, run]));
    let (at_first, watch) = (tmux.state(), r#"sh -c 'echo $$ >pid; exec "$ESPER" watch run*'"#);
    let begin = |mark: &str| {
        tmux.press(&[&format!("stty -g >before; {watch}; echo {mark} $?; stty -g >after"), "Enter"])
    };
    let assert_restored = |ending: &str| {
        tmux.shows(ending);
        wait_until("the modes are the same", || {
            fs::read(dir.path().join("after")).ok() == fs::read(dir.path().join("before")).ok()
        });
        fs::remove_file(dir.path().join("after")).unwrap();
        assert_eq!(tmux.state(), at_first);
    };

    begin("quit");
    assert_shows(
        &tmux.shows("q quit"),
        &["3/3 rounds", "odd]2;by slot[2J2J", "run]2;by folder", "Latest decisions"],
    );
    succeed(&mut small(&dir, &[&slots, run, "--set=rounds=5"]));
    tmux.shows("5/5 rounds");
    tmux.press(&["Down", "Enter"]);
    tmux.shows("Environment 1 in round 5");
    tmux.run(&["resize-window", "-x120", "-y40"]);
    wait_until("it fills the window", || {
        tmux.shows("q quit").lines().nth(39).is_some_and(|line| line.ends_with("q quit"))
    });
    tmux.press(&["q"]);
    assert_restored("quit 0");

    begin("stopped");
    tmux.shows("q quit");
    let pid = fs::read_to_string(dir.path().join("pid")).unwrap();
    succeed(Command::new("sh").args(["-c", &format!("kill {pid}")]));
    assert_restored("stopped 143");
}

#[test]
fn on_a_terminal_progress_ends_at_the_whole() {
    let dir = tempdir().unwrap();
    let Some(tmux) = Tmux::start(&dir) else { return };
    // 2 episodes of 8 controllers and 7 schedules, and the search's one trial.
    let commands = [
        ("grow --policy=general", "8/8 epochs"),
        ("compare --policy=general --episodes=2 --search=1", "31/31 episodes"),
        ("", "72/72 env-steps"),
    ];
    for (number, (command, whole)) in commands.into_iter().enumerate() {
        tmux.press(&[&format!("\"$ESPER\" {command} {}; echo {number} gave $?", SMALL.join(" ")), "Enter"]);
        tmux.shows(&format!("{number} gave 0"));
        assert_shows(&tmux.run(&["capture-pane", "-pJ", "-S-"]), &[&format!("{whole} in ")]);
    }
}

#[test]
fn the_first_epoch_is_not_blamed_on_the_telemetry() {
    let dir = tempdir().unwrap();
    let slow = ["--set=training.batches_per_epoch=100000", "--threads=1"];
    for (name, flags) in [("run", &[][..]), ("grown", &["grow", "--set=controller=Heuristic"])] {
        let mut child =
            esper(&dir, flags).args(slow).arg(format!("--out={name}")).stdout(Stdio::null()).spawn().unwrap();
        wait_until("the run has begun", || dir.path().join(name).join("events.jsonl").exists());
        let picture = still(&dir, name);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_shows(&picture, &["No epoch has ended yet. Training began"]);
    }
    succeed(&mut small(&dir, &["--set=telemetry.events=Anomalies", "--out=quiet"]));
    assert_shows(&still(&dir, "quiet"), &["This needs telemetry.events"]);
}
