//! Our GPU kernels, compiled for the CPU so that tests can run them anywhere.

use std::path::PathBuf;
use std::process::Command;

use libloading::Library;
use sha2::{Digest, Sha256};

use crate::error::Result;
use crate::stop::Stop;
use crate::tensor::{Job, Machine};

type Kernel = unsafe extern "C" fn(*mut f32, *const u32, u64, u64, u32);

pub(crate) struct Emulator(Library);

impl Emulator {
    /// Compiles C++ `source`, unless an earlier test run left the result beside the test binary.
    pub fn new(source: &str) -> Self {
        let name = format!("kernels-{}.so", hex::encode(&Sha256::digest(source)[..8]));
        let library: PathBuf = std::env::current_exe().unwrap().with_file_name(name);
        if !library.exists() {
            let folder = tempfile::tempdir_in(library.parent().unwrap()).unwrap();
            std::fs::write(folder.path().join("kernels.cpp"), source).unwrap();
            let flags =
                "-std=c++17 -O1 -w -Wno-psabi -fno-strict-aliasing -shared -fPIC kernels.cpp -o kernels.so";
            let mut compiler = Command::new(std::env::var_os("CXX").unwrap_or("c++".into()));
            assert!(compiler.args(flags.split(' ')).current_dir(&folder).status().unwrap().success());
            std::fs::rename(folder.path().join("kernels.so"), &library).unwrap();
        }
        // SAFETY: it is our own source, and runs nothing when it is loaded.
        Self(unsafe { Library::new(library) }.unwrap())
    }
}

impl Machine for Emulator {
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
        // What a kernel reads before another has written it spoils the result.
        let (mut memory, end) = (vec![f32::NAN; job.words], job.start + job.upload.len());
        memory[job.start..end].copy_from_slice(job.upload);
        memory[end..end + job.cleared].fill(0.0);
        for launch in (0..job.batches).flat_map(|_| job.launches) {
            stop.check()?;
            let (clock, first_item) = (job.start as u64, launch.first_item as u64);
            // SAFETY: every kernel has this signature. That it stays within the job's memory is under test.
            unsafe {
                let kernel = self.0.get::<Kernel>(launch.kernel).unwrap();
                kernel(memory.as_mut_ptr(), data.as_ptr(), clock, first_item, launch.items as u32);
            }
        }
        Ok(memory[job.download.clone()].to_vec())
    }
}
