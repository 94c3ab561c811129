//! Compiles the trainer's CUDA kernels, in builds that have both.

use std::env::{var, var_os};
use std::path::PathBuf;
use std::process::Command;

const KERNELS: &str = "src/llama/cuda";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if var_os("CARGO_FEATURE_CUDA").is_none() || var_os("CARGO_FEATURE_EVAL").is_none() {
        return;
    }
    println!("cargo::rerun-if-changed={KERNELS}");
    let folder = PathBuf::from(var_os("OUT_DIR").expect("cargo sets it"));
    let (library, host_flag) = match var("CARGO_CFG_TARGET_ENV").as_deref() {
        Ok("msvc") => ("ltbd_kernels.lib", "/MD"),
        _ => ("libltbd_kernels.a", "-fPIC"),
    };
    // The compiler that CMake takes for llama.cpp. Newer cards compile the portable code when they first load it.
    let status = Command::new(var_os("CUDACXX").unwrap_or("nvcc".into()))
        .args(["--lib", "-O3", "-std=c++17", "--extended-lambda", "--use_fast_math", "-Xcompiler", host_flag])
        .args(["-gencode=arch=compute_80,code=[sm_80,compute_80]", "-gencode=arch=compute_90,code=sm_90", "-o"])
        .arg(folder.join(library))
        .args(["attention", "rows", "stream"].map(|name| format!("{KERNELS}/{name}.cu")))
        .status()
        .expect("the `cuda` feature needs nvcc: put it on the PATH, or name it in CUDACXX");
    assert!(status.success(), "nvcc could not compile the trainer's kernels");
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-link-lib=static=ltbd_kernels");
}
