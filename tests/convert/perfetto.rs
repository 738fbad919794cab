//! Perfetto traces as input.

use gputap_tables::{ApiCall, CallSite, Kernel, Marker, Step, Transfer};

use super::convert;
use crate::support::{Outcome, Scratch, corpus, tally};

fn work(scratch: &Scratch) -> Vec<(String, usize)> {
    let kernels = scratch.rows::<Kernel>().into_iter().map(|it| {
        let name = it.name.trim_end_matches(" [clone .kd]").to_owned();
        format!("{:?}", (name, it.start_ns, it.duration_ns, it.device, it.correlation_id, it.launch_ns))
    });
    let copies = scratch.rows::<Transfer>().into_iter();
    let copies = copies.map(|it| format!("{:?}", (it.name, it.start_ns, it.duration_ns, it.device)));
    let calls =
        scratch.rows::<ApiCall>().into_iter().map(|it| format!("{:?}", (it.name, it.start_ns, it.duration_ns, it.tid)));
    tally(kernels.chain(copies).chain(calls))
}

#[test]
#[ignore = "needs the corpus"]
fn rocprofv3s_trace_has_what_its_csv_files_of_the_same_run_have() {
    let (folder, (trace, sheets)) = (corpus("rocprofv3-csv/full-trace"), (Scratch::new(), Scratch::new()));
    convert(&trace, &format!("-i {}/output_results.pftrace", folder.display()))
        .success()
        .says("values of counter tracks");
    convert(&sheets, &format!("-i {}", folder.display())).success();
    assert_eq!((trace.rows::<Kernel>().len(), trace.rows::<ApiCall>().len()), (1, 48 + 681));
    let (found, expected) = (work(&trace), work(&sheets));
    assert_eq!(
        expected.iter().find(|row| !found.contains(row)),
        None,
        "{:?}",
        found.iter().find(|it| !expected.contains(it))
    );
}

#[test]
fn our_own_trace_gives_back_its_work_with_ranks_steps_and_lines() {
    let (own, read) = (Scratch::new(), Scratch::new());
    Outcome::of(&mut own.gputap("demo")).success();
    convert(&own, &format!("-i gputap-out -f perfetto -d {} -o a", read.path("").display())).success();
    convert(&read, "-i a_results.pftrace").success();
    assert!(work(&own) == work(&read));
    let described = |scratch: &Scratch| {
        let sites = scratch.rows::<CallSite>();
        let site = |id| {
            sites.iter().find(|site| Some(site.call_site) == id).map(|it| (it.file.clone(), it.line, it.module.clone()))
        };
        let kernels = scratch.rows_with_origin::<Kernel>().into_iter();
        tally(kernels.map(|(origin, it)| (origin.rank, origin.host, it.stream, it.step, it.marker, site(it.call_site))))
    };
    assert!(described(&own) == described(&read) && !read.rows::<CallSite>().is_empty());
    assert_eq!(own.rows::<Step>().len(), read.rows::<Step>().len());
    assert_eq!(own.rows::<Marker>().len(), read.rows::<Marker>().len());

    let whole = std::fs::read(read.path("a_results.pftrace")).unwrap();
    std::fs::write(read.path("cut"), &whole[..whole.len() - 3]).unwrap();
    convert(&read, "-i cut -d part").success().says("cut off");
}
