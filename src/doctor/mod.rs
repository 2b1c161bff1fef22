//! Finding out in a minute whether this machine trains rightly, and how fast.

mod checks;
#[cfg(feature = "libtorch")]
mod cuda;
mod installation;

use std::fmt;

use esper_base::{Error, Result};
use rayon::prelude::*;

use self::checks::{Checks, Kind};
use crate::scene::Kernels;
use crate::task::{Devices, HAS_LIBTORCH, Options};

/// One line of the report.
struct Finding {
    device: String,
    check: String,
    /// What was found if it is as it should be, and else what is wrong.
    result: Result<String>,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, check, result } = self;
        match result {
            Ok(found) => write!(f, "ok      {device}: {check}: {found}"),
            Err(cause) => write!(f, "FAILED  {device}: {check}: {cause}"),
        }
    }
}

const BOTH_KERNELS: [(Kernels, &str); 2] = [(Kernels::Own, "our kernels"), (Kernels::Libtorch, "libtorch")];

/// Whether each way that this build has to train on one device computes what our CPU kernels do.
fn results_on(examination: &Checks, device: &Devices) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut note =
        |check: String, result| findings.push(Finding { device: device.to_string(), check, result });
    for (kernels, name) in BOTH_KERNELS.into_iter().take(1 + usize::from(HAS_LIBTORCH)) {
        // On the CPU, our kernels are the reference.
        for kind in Kind::all().filter(|_| !device.is_cpu() || kernels == Kernels::Libtorch) {
            note(format!("{kind} in {name}"), examination.agreement(kind, device, kernels));
        }
        note(format!("a resume in {name}"), examination.resume(device, kernels));
    }
    for kind in Kind::all().filter(|kind| !kind.narrows() && checks::has_amp(device)) {
        note(format!("{kind} under --amp"), examination.amp(kind, device));
    }
    findings
}

/// Checks the CPU and each of the `options`' GPUs, and hands `say` the report a line at a time.
pub(crate) fn doctor(options: &Options, say: &dyn Fn(&dyn fmt::Display)) -> Result<()> {
    installation::describe().iter().for_each(|line| say(line));
    #[cfg(feature = "libtorch")]
    cuda::describe().iter().for_each(|line| say(line));
    say(&"");
    let (examination, all, cpu) = (Checks::new(options)?, &options.devices, Devices::cpu());
    let gpus: Vec<Devices> = (0..all.gpus().count()).map(|turn| all.nth(turn)).collect();
    let mut failures = 0;
    let mut report = |finding: Finding| {
        options.stop.check()?;
        failures += usize::from(finding.result.is_err());
        say(&finding);
        Ok::<_, Error>(())
    };
    let finding =
        |devices: &Devices, check: String, result| Finding { device: devices.to_string(), check, result };
    if let Some(cause) = crate::task::unusable_gpu() {
        report(Finding {
            device: "GPU".to_owned(),
            check: "the driver".to_owned(),
            result: Err(Error::Failure(cause)),
        })?;
    }
    #[cfg(feature = "libtorch")]
    if let Some(result) = cuda::compiler() {
        report(Finding { device: "GPU".to_owned(), check: "NVRTC".to_owned(), result })?;
    }
    results_on(&examination, &cpu).into_iter().try_for_each(&mut report)?;
    let on_gpus: Vec<_> = gpus.par_iter().flat_map_iter(|gpu| results_on(&examination, gpu)).collect();
    on_gpus.into_iter().try_for_each(&mut report)?;
    for (kernels, name) in BOTH_KERNELS.into_iter().filter(|_| gpus.len() > 1) {
        report(finding(all, format!("images in {name}"), examination.agreement(Kind::IMAGES, all, kernels)))?;
    }
    let on_cpu = examination.speed(&cpu)?;
    report(finding(&cpu, "speed".to_owned(), Ok(format!("{on_cpu:.0} env-steps/s"))))?;
    for gpu in &gpus {
        let beside_cpu =
            |speed: f64| format!("{speed:.0} env-steps/s, {:.1} times the CPU's", speed / on_cpu);
        report(finding(gpu, "speed".to_owned(), examination.speed(gpu).map(beside_cpu)))?;
    }
    match failures {
        0 => Ok(()),
        _ => Err(Error::Failure(format!("{failures} of the checks failed"))),
    }
}
