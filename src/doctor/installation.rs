//! What a bug report needs to say about the machine.

use sysinfo::{CpuRefreshKind, RefreshKind, System};

use crate::task::Libtorch;

pub(super) fn describe() -> Vec<String> {
    let system = System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let cpu = system.iter().flat_map(System::cpus).next().map_or("unknown", |cpu| cpu.brand().trim());
    vec![
        format!("esper-sim {}", env!("CARGO_PKG_VERSION")),
        format!("System: {}, {}", System::long_os_version().unwrap_or_default(), System::cpu_arch()),
        format!("CPU: {cpu}, {} threads", rayon::current_num_threads()),
        Libtorch::loaded().to_string(),
    ]
}
