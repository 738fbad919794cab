//! Compiles the C programs that the tests run, once for each run of the tests.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::repository;

fn cc(output: &str, arguments: &[&str]) -> PathBuf {
    compile(&["cc", "-O2", "-std=gnu11", "-Wall", "-Werror"], output, arguments)
}

fn compile(compiler: &[&str], output: &str, arguments: &[&str]) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(output);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    // Renamed into place, since a test runner may give each test a process of its own.
    let fresh = path.with_extension(format!("{}", std::process::id()));
    let mut command = Command::new(compiler[0]);
    command.current_dir(repository()).args(&compiler[1..]).args(["-pthread", "-o"]).arg(&fresh);
    assert!(command.args(arguments).arg("-ldl").status().unwrap().success(), "{output} did not compile");
    std::fs::rename(fresh, &path).unwrap();
    path
}

fn standin(major: u32) -> PathBuf {
    let soname = format!("libcupti.so.{major}");
    let options = ["-shared", "-fPIC", &format!("-DMAJOR={major}"), &format!("-Wl,-soname,{soname}")];
    let library = cc(
        &format!("cupti{major}/{soname}"),
        &[&options[..], &["tests/standin/cupti.c", "tests/standin/cupti_hardware.c", "tests/standin/cuda.c"]].concat(),
    );
    let profiler = ["tests/standin/own_profiler.c", library.to_str().unwrap()];
    shared(&format!("cupti{major}"), "libtorchlike.so", &profiler);
    shared(&format!("cupti{major}"), "libunsubscribed.so", &[&profiler[..], &["-DUNSUBSCRIBED"]].concat());
    cc(&format!("cupti{major}/job"), &["tests/standin/job.c", library.to_str().unwrap(), "-Wl,-rpath,$ORIGIN"])
}

/// `standin/job.c`, with a stand-in for CUPTI 13 loaded as PyTorch loads the real one.
pub(crate) static JOB: LazyLock<PathBuf> = LazyLock::new(|| standin(13));
pub(crate) static JOB_12: LazyLock<PathBuf> = LazyLock::new(|| standin(12));

/// The folder of a stand-in for NVML.
pub(crate) static NVML: LazyLock<PathBuf> =
    LazyLock::new(|| cc("nvml/libnvidia-ml.so.1", &["-shared", "-fPIC", "tests/standin/nvml.c"]).with_file_name(""));

/// A folder of NVIDIA's own packages.
pub(crate) fn nvidia(folder: &str) -> PathBuf {
    Path::new(&std::env::var_os("GPUTAP_NVIDIA").expect(".ci/run sets it")).join(folder)
}

fn on_real_nvtx(name: &str, source: &str) -> PathBuf {
    cc(name, &["-isystem", nvidia("cuda13/nvidia/cu13/include").to_str().unwrap(), source])
}

pub(crate) static RANGES: LazyLock<PathBuf> = LazyLock::new(|| on_real_nvtx("ranges", "workloads/ranges.c"));
pub(crate) static NVTX_CALLS: LazyLock<PathBuf> =
    LazyLock::new(|| on_real_nvtx("nvtx_calls", "tests/programs/nvtx_calls.c"));

/// On the real NCCL.
pub(crate) static NCCL_CALLS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = nvidia("nccl/nvidia/nccl/lib").display().to_string();
    cc(
        "nccl_calls",
        &["tests/programs/nccl_calls.c", &format!("{folder}/libnccl.so.2"), &format!("-Wl,-rpath,{folder}")],
    )
});

pub(crate) static ARMNN_STANDIN: LazyLock<PathBuf> = LazyLock::new(|| cc("armnn", &["tests/standin/armnn.c"]));
/// On the real Arm NN.
pub(crate) static ARMNN_NETWORKS: LazyLock<PathBuf> =
    LazyLock::new(|| compile(&["c++", "-std=c++17"], "armnn_networks", &["workloads/armnn_networks.cpp", "-larmnn"]));

/// `standin/busy.c`, beside the stand-in for CUPTI, and with the library that it loads again and again.
pub(crate) static BUSY: LazyLock<PathBuf> = LazyLock::new(|| {
    cc("cupti13/libplugin.so", &["-shared", "-fPIC", "-DPLUGIN", "tests/standin/busy.c"]);
    let cupti = JOB.with_file_name("libcupti.so.13");
    cc("cupti13/busy", &["tests/standin/busy.c", cupti.to_str().unwrap(), "-Wl,-rpath,$ORIGIN"])
});
/// With debug information.
pub(crate) static LAUNCHES: LazyLock<PathBuf> = LazyLock::new(|| {
    let cupti = JOB.with_file_name("libcupti.so.13");
    cc("cupti13/launches", &["-g", "tests/programs/launches.c", cupti.to_str().unwrap(), "-Wl,-rpath,$ORIGIN"])
});
pub(crate) static STATIC_JOB: LazyLock<PathBuf> =
    LazyLock::new(|| cc("static", &["-static", "-DIDLE", "tests/standin/busy.c"]));

fn shared(folder: &str, soname: &str, sources: &[&str]) -> PathBuf {
    cc(&format!("{folder}/{soname}"), &[&["-shared", "-fPIC", &format!("-Wl,-soname,{soname}")], sources].concat())
}

/// `standin/job.c` on a stand-in for rocprofiler-sdk. The folder above its own stands for ROCm's install.
pub(crate) static ROCM_JOB: LazyLock<PathBuf> = LazyLock::new(|| {
    let parts = ["sdk", "buffers", "hardware", "runtime"].map(|part| format!("tests/standin/rocm/{part}.c"));
    let sdk = shared("rocm/lib", "librocprofiler-sdk.so.1", &parts.each_ref().map(String::as_str));
    shared("rocm/lib", "librocprofiler-sdk-rocattach.so.1", &["tests/standin/rocm/attach.c"]);
    let source = "tests/standin/rocm/roctracer.c";
    let roctracer = shared("rocm/lib", "libroctracer64.so.4", &[source, sdk.to_str().unwrap()]);
    shared("rocm/lib", "libtorchlike.so", &["-DPROFILER", source, roctracer.to_str().unwrap(), "-Wl,-rpath,$ORIGIN"]);
    let source = "tests/standin/rocm/roctx.c";
    let roctx = shared("rocm/lib", "libroctx64.so.4", &[source]);
    shared("rocm/lib", "libranges.so", &["-DCALLER", source, roctx.to_str().unwrap(), "-Wl,-rpath,$ORIGIN"]);
    shared("rocm/lib", "libkokkos.so", &["tests/standin/kokkos.c"]);
    cc("rocm/lib/job", &["tests/standin/job.c", sdk.to_str().unwrap(), "-Wl,-rpath,$ORIGIN"])
});

/// The folder of stand-ins for AMD's decoder of thread traces and for comgr.
pub(crate) static DECODER: LazyLock<PathBuf> = LazyLock::new(|| {
    shared("decoder", "libamd_comgr.so", &["tests/standin/rocm/decoder.c"]);
    shared("decoder", "librocprof-trace-decoder.so", &["tests/standin/rocm/decoder.c"]).with_file_name("")
});

/// The folder of a stand-in for CUDA's driver, as the self-test calls it.
pub(crate) static DRIVER: LazyLock<PathBuf> = LazyLock::new(|| {
    let cupti = JOB.with_file_name("libcupti.so.13");
    let sources = ["tests/standin/driver.c", cupti.to_str().unwrap(), "-Wl,-rpath,$ORIGIN/../cupti13"];
    shared("driver", "libcuda.so.1", &sources).with_file_name("")
});
