//! Checks libtorch's version, compiles the C++ shim, and tells the engine's build where libtorch is.

use std::env;
use std::path::{Path, PathBuf};

/// The libtorch that tch binds.
const WANTED: &str = "2.11";

/// The major and minor version of the headers in `include`.
fn version_in(include: &Path) -> Option<String> {
    let places = ["torch/headeronly/version.h", "torch/csrc/api/include/torch/version.h"];
    let header = places.iter().find_map(|place| std::fs::read_to_string(include.join(place)).ok())?;
    let number = |name| header.split_whitespace().skip_while(|&word| word != name).nth(1);
    Some(format!("{}.{}", number("TORCH_VERSION_MAJOR")?, number("TORCH_VERSION_MINOR")?))
}

fn main() {
    let reported = env::var_os("DEP_TCH_LIBTORCH_LIB").expect("torch-sys reports libtorch's folder");
    // The real folder, not the checkout's link to it, so that the binary outlives the checkout.
    let lib = PathBuf::from(&reported).canonicalize().unwrap_or(reported.into());
    let include =
        env::var_os("LIBTORCH_INCLUDE").map_or_else(|| lib.join(".."), PathBuf::from).join("include");
    let Some(version) = version_in(&include) else {
        println!("cargo::error=there is no libtorch in {}: run tools/setup, or set LIBTORCH", lib.display());
        return;
    };
    println!("cargo::rerun-if-env-changed=LIBTORCH_BYPASS_VERSION_CHECK");
    if version != WANTED && env::var_os("LIBTORCH_BYPASS_VERSION_CHECK").is_none() {
        println!(
            "cargo::error={} holds libtorch {version}, not {WANTED}: unset LIBTORCH and run tools/setup, \
             or set LIBTORCH_BYPASS_VERSION_CHECK=1 to try it anyway",
            lib.display()
        );
        return;
    }
    println!("cargo::rustc-env=ESPER_LIBTORCH_VERSION={version}");

    println!("cargo::rerun-if-changed=src/ffi/shim.cpp");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(1)
        .warnings(false)
        .include(&include)
        .define("_GLIBCXX_USE_CXX11_ABI", env::var("LIBTORCH_CXX11_ABI").as_deref().unwrap_or("1"))
        .define("GLOG_USE_GLOG_EXPORT", None)
        .file("src/ffi/shim.cpp")
        .compile("esper_shim");

    println!("cargo::metadata=lib={}", lib.display());
}
