//! Files that are empty, foreign, cut off, damaged or endless; and what a conversion must never do.

use std::io::Write;
use std::path::Path;

use gputap_formats::{Inputs, ReadSettings};
use gputap_tables::{Kernel, Loss};
use rustix::process::Signal;

use super::cuts::trace;
use super::{convert, corpus};
use crate::support::{Outcome, Running, Scratch, eventually, files, repository, stored};

pub(super) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn database(scratch: &Scratch, sql: &str) -> Vec<u8> {
    let path = scratch.path(&format!("{}.db", sql.len()));
    rusqlite::Connection::open(&path).unwrap().execute_batch(sql).unwrap();
    std::fs::read(path).unwrap()
}

#[test]
fn a_file_that_cannot_be_read_gets_its_name_and_the_cause_and_nothing_is_written() {
    let scratch = Scratch::new();
    scratch.run("-f parquet rocpd -d run -o out", "cuda repeat=3000 { kernel=k }");
    let half = |path: &Path| std::fs::read(path).map(|bytes| bytes[..bytes.len() / 2].to_vec()).unwrap();
    let endless = "CREATE VIEW rocpd_metadata AS WITH RECURSIVE r AS (SELECT 'a' tag, 1 value UNION ALL SELECT * FROM r) SELECT * FROM r";
    let big = "x".repeat(5 << 20);
    for (bytes, cause) in [
        (Vec::new(), "it is empty"),
        (b"\x89PNG\r\n\x1a\n".to_vec(), "it is of no format that gputap knows"),
        (b"a,b\n1,2\n".to_vec(), "it is of no format that gputap knows"),
        (br#"{"some": "json"}"#.to_vec(), "it is of no format that gputap knows"),
        (b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\xff\xff".to_vec(), "corrupt"),
        (br#"{"traceEvents": [{"ph": "X", "cat": "ker"#.to_vec(), "it is cut off before its first whole record"),
        (
            br#"{"traceEvents": [{"ph": "X", "cat": "kernel", "ts": "x"}]}"#.to_vec(),
            "line 1: an event's `ts` is no time",
        ),
        (b"{\"traceEvents\": [\n\n{\"ph\": 1}]}".to_vec(), "line 3: a record is malformed: invalid type"),
        (
            gzip(format!(r#"{{"traceEvents": [{{"name": "{big}"}}]}}"#).as_bytes()),
            "line 1: a record is larger than 4 MiB",
        ),
        (format!("Domain,Function\n\"{big}").into(), "line 2: a row is larger than 4 MiB"),
        (half(&scratch.path("run/out_results.db")), "it is damaged"),
        (half(&files(&scratch.path("run/kernels"))[0]), "it is damaged or cut off"),
        (
            database(&scratch, "CREATE TABLE t (a)"),
            "it is damaged, cut off or no rocpd database of schema 3: no such table",
        ),
        (
            database(&scratch, "CREATE VIEW rocpd_metadata AS SELECT 'schema_version' tag, '4' value"),
            "its schema is version 4",
        ),
        (database(&scratch, endless), "it is damaged or cut off: interrupted"),
    ] {
        std::fs::write(scratch.path("input"), bytes).unwrap();
        convert(&scratch, "-i run/out_results.db input -f parquet csv").refused(&format!("input: {cause}"));
        assert!(!scratch.path("gputap-out").exists());
    }
    std::fs::create_dir(scratch.path("empty")).unwrap();
    for (input, cause) in [
        ("absent", "absent: No such file"),
        ("empty", "no file in it is a trace"),
        ("/dev/zero", "it is no regular file"),
    ] {
        convert(&scratch, &format!("-i {input}")).refused(cause);
    }
}

#[test]
fn a_trace_that_is_cut_off_gives_what_is_whole_with_a_warning_and_a_loss() {
    let scratch = Scratch::new();
    scratch.run("--kernel-trace -f json chrome csv jsonl -d run -o out", "cuda repeat=1000 { kernel=k }");
    for (file, pack) in ["results.json", "results.trace.json", "kernel_trace.csv", "results.jsonl"]
        .into_iter()
        .flat_map(|file| [(file, false), (file, true)])
    {
        let bytes = std::fs::read(scratch.path(&format!("run/out_{file}"))).unwrap();
        let bytes = if pack { gzip(&bytes) } else { bytes };
        let end = (bytes.len() * 3 / 4..).find(|&end| !bytes[end - 2..=end].contains(&b'\n')).unwrap();
        std::fs::write(scratch.path("cut"), &bytes[..end]).unwrap();
        convert(&scratch, &format!("-i cut -d {file}{pack}")).success().says("warning: cut is cut off");
        let folder = scratch.path(&format!("{file}{pack}"));
        let kernels = stored::<Kernel>(&folder);
        assert!(
            (100..1000).contains(&kernels.len()) && kernels.iter().all(|row| row.1.duration_ns == Some(1000)),
            "{file}: {}",
            kernels.len()
        );
        assert!(stored::<Loss>(&folder).iter().map(|row| row.1.place.as_str()).eq(["file"]));
    }
}

#[test]
fn what_a_killed_gputap_had_streamed_into_its_files_converts() {
    let scratch = Scratch::with_config("capture.flush_every = '20ms'");
    let mut run = Running::start(
        &mut scratch
            .job("-c c.toml -f rocpd chrome csv -d run -o out", "cuda repeat=100 { push=step kernel=k pop } listen"),
    );
    let is_whole = |file: &str| {
        let folder = tempfile::tempdir_in(scratch.path("")).unwrap();
        convert(&scratch, &format!("-i run/out_{file} -d {}", folder.path().display()));
        stored::<Kernel>(folder.path()).len() == 100
    };
    let outputs = ["results.db", "results.trace.json", "kernel_trace.csv"];
    eventually(|| outputs.into_iter().all(is_whole).then_some(()));
    run.signal(Signal::KILL);
    run.finish();
    assert!(outputs.into_iter().all(is_whole));
}

#[test]
fn a_conversion_never_overwrites_its_input_and_replaces_an_output_only_when_it_succeeds() {
    let scratch = Scratch::with_config(
        "[[sink]]\ntype = 'file'\nformat = 'csv'\npath = 'out'\n[[sink]]\ntype = 'file'\nformat = 'jsonl'\npath = \
         'full'",
    );
    std::os::unix::fs::symlink("/dev/full", scratch.path("full_results.jsonl")).unwrap();
    scratch.run("-f csv json -d . -o out", "cuda kernel=k copy=8");
    std::fs::write(scratch.path("trace"), trace(None)).unwrap();
    let outputs = || {
        files(&scratch.path(""))
            .into_iter()
            .filter(|path| path.is_file() && path.parent() == Some(&scratch.path("")))
            .map(|path| std::fs::read(path).unwrap())
            .collect::<Vec<_>>()
    };
    let before = outputs();
    convert(&scratch, "-i ./out_results.json -f json -d .").refused("out_results.json is an input");
    convert(&scratch, "-i out_kernel_trace.csv -f csv -d .").refused("out_kernel_trace.csv is an input");
    assert_eq!(
        convert(&scratch, "-i trace -c c.toml")
            .says("No space left")
            .says("since the conversion has failed")
            .status
            .code(),
        Some(1)
    );
    assert!(
        outputs() == before
            && files(&scratch.path("")).iter().all(|path| !path.to_str().unwrap().contains("/.gputap-"))
    );

    convert(&scratch, "-i trace -f csv -d .").success();
    assert!(std::fs::read_to_string(scratch.path("out_kernel_trace.csv")).unwrap().contains("k9"));
    assert!(!scratch.path("out_memory_copy_trace.csv").exists(), "it was of the earlier output");
}

#[test]
#[ignore = "needs GPUTAP_CORPUS and libotf2"]
fn no_environment_is_carried_from_any_input_to_any_output() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("a.db"), std::fs::read(corpus("rocpd/kernels-gfx1250/146104_results.db")).unwrap())
        .unwrap();
    let table = "rocpd_info_process_00000096_88a3_78a3_98ca_18ea8b796f0d";
    let plant = format!(
        r#"UPDATE {table} SET environment = '{{"KEY": "hunter2"}}', extdata = environment || 'hunter2', command = './app --key hunter2'"#
    );
    assert_eq!(rusqlite::Connection::open(scratch.path("a.db")).unwrap().execute(&plant, []), Ok(1));
    let json = std::fs::read_to_string(corpus("rocprofv3-json/pc-sample-mi300x/ps_file_results.json")).unwrap();
    std::fs::write(
        scratch.path("b.json"),
        json.replacen(r#""pid""#, r#""environment": ["KEY=hunter2"], "pid""#, 1).replacen(
            "vcopy\",",
            "vcopy\",\"hunter2\",",
            1,
        ),
    )
    .unwrap();
    std::fs::write(scratch.path("c.json"), trace(None).replacen('{', r#"{"env": {"KEY": "hunter2"},"#, 1)).unwrap();
    let mut command =
        scratch.gputap("convert -i a.db b.json c.json --output-config -f jsonl rocpd csv json pftrace otf2 chrome");
    Outcome::of(command.env("KEY", "hunter2")).success().says("18 kernels");
    assert!(
        files(&scratch.path("gputap-out"))
            .iter()
            .all(|path| !String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains("hunter2"))
    );
}

/// `GPUTAP_FUZZ_ROUNDS` sets how many damaged copies are made of each file.
#[test]
fn damaged_files_are_read_or_refused_and_nothing_panics() {
    const WORDS: [&str; 12] =
        ["9223372036854775807", "-9223372036854775808", "-1", "0", "1e999", "null", "\"", "[", "{", ",", "\n", "é"];
    let rounds = std::env::var("GPUTAP_FUZZ_ROUNDS").map_or(60, |rounds| rounds.parse().unwrap());
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
    let ours = files(&repository().join("tests/samples/formats-v1")).into_iter().map(|path| {
        let mut bytes = Vec::new();
        let raw = std::fs::read(&path).unwrap();
        std::io::copy(&mut flate2::read::MultiGzDecoder::new(&raw[..]), &mut bytes).map_or(raw, |_| bytes)
    });
    let ours: Vec<_> = ours.collect();
    // Without our own keys, the same files are another profiler's.
    let foreign =
        ours.iter().filter_map(|bytes| Some(str::from_utf8(bytes).ok()?.replace("putap", "other").into_bytes()));
    let (mut read, mut refused) = (0, 0);
    for sound in foreign.chain(ours.clone()).chain([trace(Some(1)).into()]) {
        for _ in 0..rounds {
            let mut bytes = sound.clone();
            for _ in 0..random.usize(1..5) {
                let at = random.usize(..bytes.len());
                let digits = bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                let start = at - bytes[..at].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
                match random.u8(..4) {
                    0 => bytes[at] = random.u8(..),
                    1 if sound.contains(&0) => bytes[at] ^= 1 << random.u8(..8),
                    _ if sound.contains(&0) => bytes[at] = 0xff,
                    1 => _ = bytes.splice(at..at, WORDS[random.usize(..WORDS.len())].bytes()),
                    _ => {
                        _ = bytes.splice(
                            start..at + digits,
                            WORDS[random.usize(..4)].bytes().take(if digits > 0 { usize::MAX } else { 0 }),
                        )
                    }
                }
            }
            std::fs::write(scratch.path("damaged"), bytes).unwrap();
            let recomputes = random.bool();
            let settings = ReadSettings {
                markers: Vec::new(),
                step_marker: "step".parse().unwrap(),
                recomputes,
                is_cut: false,
                steps: None,
            };
            let no_decoder = |_: &[_]| anyhow::bail!("no decoder");
            let recording = Inputs::find(&[scratch.path("damaged")], &|_| false)
                .and_then(|inputs| inputs.read(settings, no_decoder, |_| {}));
            if !recording.is_ok_and(|recording| recording.rows() > 0) {
                refused += 1;
                continue;
            }
            read += 1;
            // As with `-T`.
            if recomputes && read % 8 == 0 {
                let outcome = convert(&scratch, "-i damaged -S -T -f rocpd csv json pftrace chrome pprof");
                assert!(outcome.status.success() && !outcome.stderr.contains("panicked"), "{}", outcome.stderr);
            }
        }
    }
    assert!(read > rounds && refused > rounds);
}
