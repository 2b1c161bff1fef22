//! Compiles the C++ shim, and links libtorch so that the binary finds it and keeps its CUDA half.

use std::env;
use std::path::PathBuf;

fn main() {
    let reported = env::var_os("DEP_TCH_LIBTORCH_LIB").expect("torch-sys reports libtorch's folder");
    // The real folder, not the checkout's link to it, so that the binary outlives the checkout.
    let lib = PathBuf::from(&reported).canonicalize().expect("libtorch is missing: run tools/setup");
    let root = env::var_os("LIBTORCH_INCLUDE").map_or_else(|| lib.join(".."), PathBuf::from);
    let abi = env::var("LIBTORCH_CXX11_ABI").unwrap_or_else(|_| "1".to_owned());

    println!("cargo::rerun-if-changed=src/tensor/shim.cpp");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(1)
        .warnings(false)
        .include(root.join("include"))
        .include(root.join("include/torch/csrc/api/include"))
        .define("_GLIBCXX_USE_CXX11_ABI", abi.as_str())
        .define("GLOG_USE_GLOG_EXPORT", None)
        .file("src/tensor/shim.cpp")
        .compile("esper_shim");

    println!("cargo::rustc-env=ESPER_LIBTORCH_LIB={}", lib.display());
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", lib.display());
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // No symbol of libtorch_cuda is named, so the linker would drop it and hide every GPU.
        println!("cargo::rustc-link-arg=-Wl,--no-as-needed");
        println!("cargo::rustc-link-arg=-ltorch");
    }
}
