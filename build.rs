//! With the feature `libtorch`, links it so that the binary finds it and keeps its CUDA half.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let Ok(lib) = env::var("DEP_ESPER_SHIM_LIB") else { return };
    println!("cargo::rustc-link-arg=-Wl,-rpath,{lib}");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // No symbol of libtorch_cuda is named, so the linker would drop it and hide every GPU.
        println!("cargo::rustc-link-arg=-Wl,--no-as-needed");
        println!("cargo::rustc-link-arg=-ltorch");
        // With another libtorch, the loader would stop at a missing symbol before we could explain.
        println!("cargo::rustc-link-arg=-Wl,-z,lazy");
    }
}
