use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

use super::*;

#[test]
fn a_damaged_checkpoint_gives_way_to_the_one_before() {
    let dir = tempdir().unwrap();
    ["run", "whole"].iter().for_each(|out| drop(succeed(&mut small(&dir, &["--out", out]))));
    let checkpoints = dir.path().join("run/checkpoints");
    let newest = checkpoints.join("round-000003.safetensors");
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.truncate(5_000_000),
        |bytes| bytes[9_000_000] ^= 1,
        |bytes| {
            let at = bytes.windows(11).position(|window| window == b"rounds_done").unwrap();
            bytes[at + 14] = b'2';
        },
    ];
    for damage in damages {
        let mut bytes = fs::read(&newest).unwrap();
        damage(&mut bytes);
        fs::write(&newest, bytes).unwrap();
        fails(&mut small(&dir, &["--out=run"]), 0, &["passing over", "round-000003"]);
        assert_same_run(dir.path().join("run"), dir.path().join("whole"));
    }
    names(&checkpoints).iter().for_each(|name| fs::write(checkpoints.join(name), "").unwrap());
    fails(&mut small(&dir, &["--out=run"]), 2, &["no checkpoint here can be read"]);
    assert_same_run(dir.path().join("run"), dir.path().join("whole"));
}

#[test]
fn a_full_disk_and_a_read_only_one_are_clear_errors_that_lose_no_checkpoint() {
    let dir = tempdir().unwrap();
    fs::create_dir(dir.path().join("disk")).unwrap();
    // The mounts are private to the shell's own namespace.
    let on_disk = |options: &str, script: &str| {
        let mut command = bare("unshare", dir.path());
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command
            .args(["-rm", "sh", "-c", &format!("mount -t tmpfs -o {options} none disk && {script}"), BINARY])
            .args(SMALL);
        command
    };
    if !outside::works(&mut on_disk("size=1m", "true"), "unshare, to mount a small disk") {
        return;
    }
    fails(&mut on_disk("ro", r#""$0" "$@" --out=disk/run"#), 2, &["cannot write to disk/run", "Read-only"]);
    let compare =
        r#"cat /dev/zero >disk/all; "$0" "$@" compare --episodes=2 --skip=schedule --out=disk/compared"#;
    let output = on_disk("size=1m", compare).output().unwrap();
    assert!(
        output.status.code() == Some(1) && String::from_utf8_lossy(&output.stdout).contains("| heuristic"),
        "{output:?}"
    );
    fails(
        &mut on_disk(
            "size=20m",
            r#"{ "$0" "$@" --out=disk/run; status=$?; cp -r disk/run run; exit $status; }"#,
        ),
        1,
        &["No space left", "checkpoints"],
    );
    assert_eq!(json(dir.path().join("run/summary.json"))["status"], "failed");
    assert!(succeed(&mut small(&dir, &["--out=run"])).contains("resuming after round 1"));
    succeed(&mut small(&dir, &["--out=whole"]));
    assert_same_run(dir.path().join("run"), dir.path().join("whole"));
}

#[test]
fn a_file_system_without_locks_still_has_one_writer() {
    let dir = tempdir().unwrap();
    let no_locks = "#include <errno.h>\nint flock(int file, int how) { errno = ENOLCK; return -1; }\n";
    fs::write(dir.path().join("no_locks.c"), no_locks).unwrap();
    succeed(Command::new("cc").current_dir(&dir).args(["-shared", "-fPIC", "-ono_locks.so", "no_locks.c"]));
    let run = |rounds: &str| {
        let mut command = small(&dir, &["--set=controller=Static", rounds, "--out=run"]);
        command.env("LD_PRELOAD", dir.path().join("no_locks.so")).env("SLURM_JOB_ID", "7");
        command
    };
    let kill = |mut child: Child| child.kill().and_then(|()| child.wait()).unwrap();
    let first = start(&mut run("--set=rounds=1000000"), "(");
    let second = run("--set=rounds=1").output().unwrap();
    kill(first);
    assert!(String::from_utf8_lossy(&second.stderr).contains("is in use by process"), "{second:?}");
    kill(start(&mut run("--set=rounds=1000000"), "("));

    // An owner on another node may be alive, unless it is an earlier start of the same job.
    let path = dir.path().join("run/.lock.owner");
    let mut owner = json(&path);
    owner["host"] = "elsewhere".into();
    fs::write(&path, owner.to_string()).unwrap();
    let done = json(dir.path().join("run/summary.json"))["rounds_done"].as_u64().unwrap();
    let mut last = run(&format!("--set=rounds={}", done + 20));
    fails(&mut last, 2, &["on elsewhere", "delete run/.lock.owner"]);
    succeed(last.env("SLURM_RESTART_COUNT", "1"));
    assert!(!path.exists());
}

#[test]
fn a_closed_stdout_stops_nothing() {
    let dir = tempdir().unwrap();
    assert!(start(&mut small(&dir, &["--out=run"]), "(").wait().unwrap().success());
    assert_eq!(json(dir.path().join("run/summary.json"))["rounds_done"], 3);
}

#[test]
fn a_rate_that_blows_up_hosts_leaves_a_finite_run() {
    let dir = tempdir().unwrap();
    for (lr, family) in [("300", "loss"), ("1e30", "contribution")] {
        succeed(&mut small(
            &dir,
            &[&format!("--set=training.lr={lr}"), "--set=epochs=20", "--reward-family", family, "--out", lr],
        ));
        let metrics = lines(dir.path().join(lr).join("metrics.jsonl"));
        assert!(metrics.iter().any(|line| line["rollbacks"].as_u64() > Some(0)));
        assert!(
            metrics
                .iter()
                .all(|line| line["val_score"].is_number() && line["optimizer_steps"].as_u64() > Some(0)),
            "{metrics:?}"
        );
    }
}

#[test]
fn a_broken_download_says_what_to_put_where_and_leaves_no_data() {
    let (dir, server) = (tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/cifar", server.local_addr().unwrap());
    std::thread::spawn(move || {
        for (length, mut stream) in [170_052_171, 4].into_iter().zip(server.incoming().flatten()) {
            let _ = stream
                .read(&mut [0; 4_096])
                .and_then(|_| write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\nhalf"));
        }
    });
    let command = || esper(&dir, &["--scene=cifar3slot", "--data-dir=data", "--out=run"]);
    fails(&mut command(), 2, &["downloading is off", "data/cifar-10-binary.tar.gz"]);
    for cause in ["cannot download", "checksum is wrong"] {
        fails(
            command().env_remove("ESPER_NO_DOWNLOAD").env("ESPER_CIFAR10_URL", &url),
            1,
            &[cause, "data/cifar-10-binary.tar.gz"],
        );
        assert_eq!(
            (names(dir.path()), names(dir.path().join("data"))),
            (vec!["data".to_owned()], vec![".download.lock".to_owned()])
        );
    }
}

#[test]
fn a_download_trusts_the_systems_certificates_and_no_others() {
    let (dir, server) = (tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(dir.path().join("company.pem"), own.cert.pem()).unwrap();
    let url = format!("https://{}/cifar", server.local_addr().unwrap());
    #[allow(deprecated, reason = "the provider that the download uses")]
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let settings =
        rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let settings = Arc::new(
        settings
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.der().clone()], own.signing_key.into())
            .unwrap(),
    );
    std::thread::spawn(move || {
        for socket in server.incoming().flatten() {
            let mut stream =
                rustls::StreamOwned::new(rustls::ServerConnection::new(settings.clone()).unwrap(), socket);
            let _ = stream
                .read(&mut [0; 4_096])
                .and_then(|_| stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nhalf"));
        }
    });
    let mut command = esper(&dir, &["--scene=cifar3slot", "--data-dir=data", "--out=run"]);
    fails(command.env_remove("ESPER_NO_DOWNLOAD").env("ESPER_CIFAR10_URL", &url), 1, &["certificate"]);
    fails(command.env("SSL_CERT_FILE", "company.pem"), 1, &["4 of 170052171 bytes arrived"]);
}
