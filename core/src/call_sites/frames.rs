//! The frames in the column `stack`, and whose code each one is.

use std::sync::LazyLock;

use regex::Regex;

/// A line of a stack: `function (file:line)`.
#[derive(Clone, Copy, PartialEq)]
pub struct Frame<'a> {
    /// The function.
    pub function: &'a str,
    /// The source file or, for native code with no debug information, the binary.
    pub file: &'a str,
    /// `None` where that is unknown.
    pub line: Option<i32>,
    /// Whose code it is.
    pub owner: Owner,
}

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    /// The job's own.
    User,
    /// An installed package's, which may hold the model.
    Package,
    /// That of the language, of a framework or of its compiler.
    Framework,
}

/// From the innermost.
pub fn frames_of(stack: &str) -> std::vec::IntoIter<Frame<'_>> {
    let mut frames: Vec<_> = stack.lines().filter_map(frame_of).collect();
    // A library runs code that it has made with `exec`, as torch.compile does its wrappers.
    for index in (1..frames.len()).rev() {
        let caller = frames[index];
        let runs_the_job = caller.owner == Owner::User || caller.file.contains("runpy");
        if frames[index - 1].file == "<string>" && !runs_the_job {
            frames[index - 1].owner = Owner::Framework;
        }
    }
    frames.into_iter()
}

fn frame_of(text: &str) -> Option<Frame<'_>> {
    let (rest, line) = text.strip_suffix(')')?.rsplit_once(':')?;
    // A path and a C++ function can both hold " (", but a path of native code is absolute.
    let split = rest.find(" (/").or(rest.find(" ("))?;
    let (function, file) = (&rest[..split], &rest[split + 2..]);
    Some(Frame { function, file, line: line.parse().ok().filter(|&line| line > 0), owner: owner_of(file) })
}

/// torch.profiler cuts the folders of `sys.path` off, so in its traces a package is known only by its name.
static FRAMEWORK: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"(^|-packages/)(torch|functorch|triton|jax|jaxlib|cupy|numba)/",
        // A PyTorch that is run from its source tree.
        r"/torch/(nn|autograd|optim|utils|cuda|amp|distributed|_\w+)/|/torch/(functional|_\w+)\.py$",
        // Code that compilers generate.
        r"torchinductor|/inductor\w*/|(^|/)\w\w/c[a-z2-7]{51}\.py$|^<(frozen|eval_with_key|built-in)",
        r"^(threading|runpy|contextlib|functools)\.py$|^(multiprocessing|concurrent|asyncio|importlib)/",
        // The headers and libraries of C++, CUDA and ROCm.
        r"^/(usr/)?(include|lib|lib64)/.*(\.so[.\d]*|\.h|\.hpp|\.tcc|/\w+)$|/cuda[^/]*/.*include/|^/opt/rocm|tmpxft_",
    ];
    Regex::new(&patterns.join("|")).expect("the patterns are valid")
});
static STANDARD_LIBRARY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"/lib(64)?/python3[.\d]*t?/").expect("the pattern is valid"));
const KNOWN_PACKAGES: [&str; 20] = [
    "accelerate",
    "apex",
    "deepspeed",
    "diffusers",
    "einops",
    "flash_attn",
    "lightning",
    "lightning_fabric",
    "megatron",
    "peft",
    "pytorch_lightning",
    "sglang",
    "timm",
    "torchaudio",
    "torchmetrics",
    "torchvision",
    "transformer_engine",
    "transformers",
    "vllm",
    "xformers",
];

fn owner_of(file: &str) -> Owner {
    let is_installed = file.contains("/site-packages/") || file.contains("/dist-packages/");
    if FRAMEWORK.is_match(file) || (!is_installed && STANDARD_LIBRARY.is_match(file)) {
        Owner::Framework
    } else if is_installed || file.split_once('/').is_some_and(|(top, _)| KNOWN_PACKAGES.contains(&top)) {
        Owner::Package
    } else {
        Owner::User
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_from_a_string_is_the_users_unless_a_package_runs_it() {
        let stack = "a (<string>:5)\nb (<string>:9)\nc (/v/site-packages/torch/x.py:1)\nd (<string>:2)\ne (<string>:1)";
        let owners: Vec<_> = frames_of(stack).map(|frame| frame.owner == Owner::User).collect();
        assert_eq!(owners, [false, false, false, true, true]);
    }

    #[test]
    fn a_file_belongs_to_the_user_a_package_or_the_framework() {
        let users =
            ["/home/u/torch/train.py", "train.py", "<string>", "/tmp/ipykernel_7/1.py", "/src/vllm/a.py", "/a/b.cu"];
        let packages = ["/usr/lib/python3/dist-packages/timm/a.py", "torchvision/models/resnet.py"];
        let frameworks = [
            "/opt/conda/lib/python3.10/site-packages/torch/_tensor.py",
            "torch/nn/functional.py",
            "/src/pytorch/torch/nn/functional.py",
            "/usr/lib/python3.12/contextlib.py",
            "/tmp/torchinductor_u/ab/cab.py",
            "<frozen runpy>",
            "/usr/local/cuda-13.0/targets/x86_64-linux/include/cuda_runtime.h",
            "/usr/include/c++/12/thread",
            "/lib/x86_64-linux-gnu/libc.so.6",
        ];
        for (files, owner) in [(&users[..], Owner::User), (&packages, Owner::Package), (&frameworks, Owner::Framework)]
        {
            for file in files {
                assert_eq!(owner_of(file), owner, "{file}");
            }
        }
    }
}
