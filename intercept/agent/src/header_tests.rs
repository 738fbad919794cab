//! Checks our declarations of C types and constants against the vendors' headers.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The folders `include` under `folder`, at any depth.
fn includes(folder: &Path) -> Vec<PathBuf> {
    let children = folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    children.flat_map(|child| if child.ends_with("include") { vec![child] } else { includes(&child) }).collect()
}

fn compiles(source: &str, folders: &[PathBuf]) -> bool {
    let mut compiler = Command::new("c++");
    for folder in folders {
        compiler.arg("-I").arg(folder);
    }
    let mut compiler = compiler.args(["-fsyntax-only", "-w", "-xc++", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    compiler.wait().unwrap().success()
}

/// The newest `CUpti_Activity<record><N>` in a header, which is the only one that its release fills.
fn newest(header: &str, record: &str) -> String {
    let name = |version| format!("CUpti_Activity{record}{version}");
    (1..99).rev().map(name).find(|name| header.contains(&format!("}} {name};"))).unwrap()
}

#[test]
#[ignore = "needs rocprofiler-sdk's headers, which no package has: GPUTAP_ROCM_HEADERS lists two releases' folders"]
fn real_amd_headers_match_our_layouts_and_constants() {
    let releases: Vec<_> = std::env::split_paths(&std::env::var_os("GPUTAP_ROCM_HEADERS").unwrap()).collect();
    assert!(releases.len() >= 2);
    let mut source = "#define __HIP_PLATFORM_AMD__\n#include <stddef.h>\n".to_owned();
    for part in ["rocprofiler", "registration", "experimental/counters", "experimental/thread_trace"] {
        source += &format!("#include <rocprofiler-sdk/{part}.h>\n");
    }
    for (name, bytes) in crate::rocm::abi::WHOLE {
        source += &format!("static_assert(sizeof(rocprofiler_{name}_t) == {bytes});\n");
    }
    source += &crate::rocm::abi::c_assertions();
    for release in releases {
        assert!(compiles(&source, std::slice::from_ref(&release)), "{release:?} disagrees");
    }
}

#[test]
#[ignore = "needs NVIDIA's headers in GPUTAP_NVIDIA, as .ci/run installs them"]
fn layouts_and_constants_match_nvidias_headers() {
    let root = PathBuf::from(std::env::var_os("GPUTAP_NVIDIA").unwrap());
    for major in ["12", "13"] {
        let releases: Vec<_> = includes(&root.join(format!("cupti{major}")));
        assert!(releases.len() >= 2, "too few releases of CUPTI {major} in {}", root.display());
        for release in releases {
            let header =
                String::from_utf8_lossy(&std::fs::read(release.join("cupti_activity.h")).unwrap()).into_owned();
            let mut source =
                "#include <stddef.h>\n#include <cupti.h>\n#include <nvtx3/nvToolsExtPayload.h>\n".to_owned();
            for record in ["Kernel", "Memcpy", "MemcpyPtoP", "Memset", "Memory", "Device"] {
                source += &format!("typedef {} Newest{record};\n", newest(&header, record));
            }
            source += &(crate::cuda::abi::c_assertions() + &crate::nvtx::abi::c_assertions());

            if release.join("cupti_range_profiler.h").exists() {
                for part in ["pcsampling", "pmsampling", "profiler_host", "range_profiler", "target"] {
                    source += &format!("#include <cupti_{part}.h>\n");
                }
                source += &crate::cuda::hardware::abi::c_assertions();
            }
            // Release 12 has no header for NVTX's payloads.
            let [own, newest] = [major, "13"].map(|major| includes(&root.join(format!("cuda{major}"))));
            let folders = [own, vec![release.clone()], newest].concat();
            assert!(compiles(&source, &folders), "{} disagrees", release.display());
        }
    }
}
