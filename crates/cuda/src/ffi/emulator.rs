//! Our GPU kernels, compiled for the CPU so that tests can run them anywhere.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use esper_base::{Result, Stop};
use libloading::Library;

use crate::device::{Device, Job};
use crate::source::EMULATED;

type Kernel = unsafe extern "C" fn(*mut f32, *const u32, u64, u64, u32);

/// An imitation of a card.
#[derive(Default)]
pub struct Emulator {
    /// Of one batch, in the last job.
    pub(crate) launches: AtomicUsize,
}

/// The kernels are compiled, unless an earlier run of the tests left them beside the test binary.
static KERNELS: LazyLock<Library> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    EMULATED.hash(&mut hasher);
    let library =
        std::env::current_exe().unwrap().with_file_name(format!("kernels-{:x}.so", hasher.finish()));
    if !library.exists() {
        let folder = tempfile::tempdir_in(library.parent().unwrap()).unwrap();
        std::fs::write(folder.path().join("kernels.cpp"), EMULATED).unwrap();
        let flags =
            "-std=c++17 -O1 -w -Wno-psabi -fno-strict-aliasing -shared -fPIC kernels.cpp -o kernels.so";
        let mut compiler = Command::new(std::env::var_os("CXX").unwrap_or("c++".into()));
        assert!(compiler.args(flags.split(' ')).current_dir(&folder).status().unwrap().success());
        std::fs::rename(folder.path().join("kernels.so"), &library).unwrap();
    }
    // SAFETY: it is our own source, and runs nothing when it is loaded.
    unsafe { Library::new(library) }.unwrap()
});

impl Device for Emulator {
    type Data = Vec<u32>;

    /// Small, so that cohorts are split.
    fn budget(&self) -> usize {
        1 << 21
    }

    fn keep(&self, bytes: &[u8]) -> Result<Vec<u32>> {
        let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        Ok(bytes.chunks(4).map(word).collect())
    }

    fn run(&self, job: &Job, data: &Vec<u32>, stop: &Stop) -> Result<Vec<f32>> {
        self.launches.store(job.launches.len(), Ordering::Relaxed);
        // What a kernel reads before another has written it spoils the result.
        let (mut memory, end) = (vec![f32::NAN; job.words], job.start + job.upload.len());
        memory[job.start..end].copy_from_slice(job.upload);
        memory[end..end + job.cleared].fill(0.0);
        for launch in (0..job.batches).flat_map(|_| job.launches) {
            stop.check()?;
            let (clock, first_item) = (job.start as u64, launch.first_item as u64);
            // SAFETY: every kernel has this signature. That it stays within the job's memory is under test.
            unsafe {
                let kernel = KERNELS.get::<Kernel>(launch.kernel).unwrap();
                kernel(memory.as_mut_ptr(), data.as_ptr(), clock, first_item, launch.items as u32);
            }
        }
        Ok(memory[job.download.clone()].to_vec())
    }
}
