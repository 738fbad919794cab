//! A trace of JAX's own profiler, to which the test adds the events of a GPU.

use gputap_tables::{ApiCall, CallSite, Kernel, Marker, Step, Transfer};

use super::NEWEST;
use crate::support::{Outcome, Scratch, repository, stored, tally};

#[test]
#[ignore = "needs JAX"]
fn an_xplane_has_its_kernels_with_their_steps_and_lines() {
    let scratch = Scratch::new();
    let said = Outcome::of(&mut NEWEST.command(&scratch, "python jax_trace.py")).success().stdout;
    let (count, path) = said.trim().split_once(' ').unwrap();
    // The folder has the same trace as JSON too.
    Outcome::of(&mut scratch.gputap("convert -i traces")).success().says("other events of `/device:GPU:2`");

    let (count, kernels) = (count.parse::<usize>().unwrap(), scratch.rows::<Kernel>());
    assert_eq!(tally(kernels.iter().map(|it| it.step)), [0, 1, 2].map(|step| (Some(step), count / 3)));
    let shape = |it: &Kernel| (it.device, it.stream, it.duration_ns, it.grid_threads_x, it.registers, it.shared_bytes);
    assert_eq!(
        tally(kernels.iter().map(shape)),
        [((Some(1), Some(7), Some(2000), Some(512), Some(32), Some(24)), count)]
    );
    assert!(kernels[0].start_ns > 1_700_000_000_000_000_000 && scratch.rows::<Step>().len() == 3);
    let copy = &scratch.rows::<Transfer>()[0];
    assert_eq!((&*copy.name, copy.bytes, copy.source_memory.as_deref()), ("Memcpy HtoD", Some(64), Some("pageable")));

    let source = std::fs::read_to_string(repository().join("tests/frameworks/jobs/jax_trace.py")).unwrap();
    let line = source.lines().position(|line| line.ends_with("# the product")).unwrap() as i32 + 1;
    let sites = scratch.rows::<CallSite>();
    let is_used = |site: &&CallSite| kernels.iter().any(|kernel| kernel.call_site == Some(site.call_site));
    let products = sites.iter().filter(is_used).filter(|site| site.operator.as_deref() == Some("dot_general"));
    let places = products.map(|it| (it.line, it.function.as_deref(), it.module.as_deref(), it.phase.as_deref()));
    let expected = ["backward", "forward"].map(|phase| (Some(line), Some("loss"), Some("attention"), Some(phase)));
    assert_eq!(Vec::from_iter(tally(places).into_iter().map(|it| it.0)), expected);

    let whole = std::fs::read(scratch.path(path)).unwrap();
    std::fs::write(scratch.path("cut"), &whole[..whole.len() - 20]).unwrap();
    let mut query = scratch.gputap("query cut --format csv");
    let counted = Outcome::of(query.arg("SELECT count(*) FROM kernels")).success().says("cut off");
    assert!(counted.stdout.ends_with(&format!("\n{count}\n")), "{}", counted.stdout);

    Outcome::of(&mut scratch.gputap("convert -i tensorflow.xplane.pb -d tf")).success();
    let folder = scratch.path("tf");
    let kernels =
        stored::<Kernel>(&folder).into_iter().map(|(_, it)| (it.step, it.shared_bytes, it.call_site.is_some()));
    assert_eq!(tally(kernels), [((Some(0), Some(64), true), 3)]);
    let sites = stored::<CallSite>(&folder);
    let sites =
        tally(sites.iter().map(|(_, it)| [&it.module, &it.operator, &it.phase].map(|it| it.as_deref().unwrap_or("-"))));
    let expected =
        [["Block.mlp", "tanh", "forward"], ["model.dense", "MatMul", "-"], ["model.dense", "MatMul", "backward"]];
    assert_eq!(sites, expected.map(|site| (site, 1)));
    let calls = stored::<ApiCall>(&folder);
    let expected =
        [("MemoryAllocation", 1), ("cuGraphLaunch", 1), ("cuLaunchKernel", 2), ("model/dense/MatMul:MatMul", 1)];
    assert_eq!(tally(calls.iter().map(|(_, call)| call.name.as_str())), expected);
    assert_eq!(stored::<Marker>(&folder).len(), 1);

    Outcome::of(&mut scratch.gputap("convert -i graph.xplane.pb -d graph")).success();
    let (kernels, sites) = (stored::<Kernel>(&scratch.path("graph")), stored::<CallSite>(&scratch.path("graph")));
    let places = kernels.iter().map(|(_, kernel)| {
        let site = sites.iter().find(|(_, site)| Some(site.call_site) == kernel.call_site);
        (kernel.name.as_str(), site.map(|(_, it)| (it.line, it.module.as_deref(), it.operator.as_deref())))
    });
    let expected = [
        ("gemm_fusion_dot_3", Some((Some(13), Some("head"), Some("dot_general")))),
        ("loop_add_fusion_1", Some((Some(10), None, Some("add")))),
        ("loop_tanh_fusion", Some((None, None, Some("tanh")))),
        ("nvjet", None),
    ];
    assert_eq!(tally(places), expected.map(|place| (place, 1)));
}
