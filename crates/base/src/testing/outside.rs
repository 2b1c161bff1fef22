//! Programs and files from outside that some tests need. Such a test skips with a message if one is missing,
//! unless `ESPER_TEST_ALL` is set, as it is in CI.

use std::io::Write;
use std::process::Command;

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub fn works(probe: &mut Command, needed: &str) -> bool {
    is_met(probe.output().is_ok_and(|output| output.status.success()), needed)
}

/// Passes on whether a test has what it needs.
pub fn is_met(is_met: bool, needed: &str) -> bool {
    if !is_met {
        assert!(std::env::var_os("ESPER_TEST_ALL").is_none(), "this test needs {needed}");
        // Past the test harness's capture, so that the message is seen.
        let _ = writeln!(
            std::io::stderr(),
            "skipped {}: it needs {needed}",
            std::thread::current().name().unwrap_or("a test")
        );
    }
    is_met
}

/// A command that runs a script from `tests/python`, if Python has `modules`.
pub fn python(script: &str, modules: &str) -> Option<Command> {
    let interpreter = || Command::new(format!("{CHECKOUT}/tools/python"));
    let mut command = interpreter();
    command.arg(format!("{CHECKOUT}/tests/python/{script}"));
    // Importing them takes seconds.
    let probe = "import importlib.util, sys; assert all(map(importlib.util.find_spec, sys.argv[1:]))";
    works(interpreter().args(["-c", probe]).args(modules.split(", ")), &format!("Python with {modules}"))
        .then_some(command)
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{printed}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    printed
}
