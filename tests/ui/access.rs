//! What the server refuses.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::Signal;
use serde_json::json;

use super::Viewer;
use crate::answers::{MS, MadeUp, assert_has, said};
use crate::support::{Outcome, Running, Scratch, eventually, files};

fn small_job(scratch: &Scratch) {
    MadeUp::steps(3, |job, _| job.kernel("=1+1", MS)).save(scratch, "job.jsonl");
}

#[test]
fn it_wants_the_token_and_its_own_host_and_origin() {
    let scratch = Scratch::new();
    small_job(&scratch);
    let viewer = Viewer::start(&scratch, "job.jsonl");
    let (token, own) = (&viewer.token, format!("Host: 127.0.0.1:{}\r\n", viewer.port));
    let status = |path: &str, headers: &str| viewer.send(&format!("GET {path}"), headers, "").status;
    let paths = [format!("/?token={token}"), format!("/{token}/app.js"), format!("/{token}/api/state")];
    for path in &paths {
        let forwarded = "Host: localhost:9000\r\nOrigin: http://localhost:9000\r\n";
        assert_eq!([status(path, &own), status(path, forwarded)], [200; 2], "{path}");
        let origins =
            ["http://example.invalid", "null", "http://127.0.0.1:1"].map(|it| format!("{own}Origin: {it}\r\n"));
        let hosts = ["example.invalid", "localhost.example.invalid", "127.0.0.1:1@example.invalid"]
            .map(|it| format!("Host: {it}\r\n"));
        assert!(
            origins.iter().chain(&hosts).chain([&String::new()]).all(|headers| status(path, headers) == 403),
            "{path}"
        );
        assert_eq!(status(&path.replace(token, &token[1..]), &own), 403, "{path}");
    }
    assert_eq!(["/", "/?token=", "/api/state", "/app.js", "//api/state"].map(|path| status(path, &own)), [403; 5]);
    assert_eq!(status(&format!("/{token}/../../Cargo.toml"), &own), 404);
    assert_has(
        &viewer.send(&format!("GET {}", paths[0]), &own, "").head,
        "content-security-policy: default-src 'none'",
    );
    assert_ne!(Viewer::start(&scratch, "job.jsonl").token, *token);

    let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
    assert_has(&sockets, &format!("0100007F:{:04X} 00000000:0000 0A", viewer.port));
}

#[test]
fn the_browsers_command_line_has_a_token_that_works_once() {
    let scratch = Scratch::new();
    small_job(&scratch);
    fs::write(scratch.path("xdg-open"), "#!/bin/sh\necho \"$1\" >opened\n").unwrap();
    fs::set_permissions(scratch.path("xdg-open"), fs::Permissions::from_mode(0o755)).unwrap();
    let viewer =
        Viewer::of(Running::start(scratch.gputap("ui job.jsonl").env("PATH", scratch.path("")).env("DISPLAY", ":0")));
    let opened = eventually(|| fs::read_to_string(scratch.path("opened")).ok().filter(|url| url.ends_with('\n')));
    assert!(!opened.contains(&viewer.token));
    let open =
        || viewer.send(&format!("GET /{}", opened.trim().rsplit('/').next().unwrap()), "Host: localhost\r\n", "");
    assert_has(&open().head, &format!("location: /?token={}", viewer.token));
    assert_eq!(open().status, 403);
}

#[test]
fn it_serves_only_source_files_that_the_job_names_and_that_lie_in_the_allowed_folders() {
    let (scratch, elsewhere) = (Scratch::new(), Scratch::new());
    for path in ["named.py", "unnamed.py", ".env", "moved.py"].map(|name| scratch.path(name)) {
        fs::write(path, "inside").unwrap();
    }
    let outside = elsewhere.path("outside.py");
    fs::write(&outside, "secret").unwrap();
    fs::File::open(&outside).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    symlink(&outside, scratch.path("link.py")).unwrap();
    symlink(".env", scratch.path("env.py")).unwrap();
    let outside = outside.display().to_string();
    let upwards = format!(
        "../{}",
        outside.rsplitn(3, '/').take(2).collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>().join("/")
    );
    let (served, refused) = (["named.py", "/cluster/job/moved.py"], [&outside, &upwards, "link.py", "env.py", ".env"]);
    let mut job = MadeUp::default();
    for (site, file) in served.iter().chain(&refused).enumerate() {
        job.row(
            "call_sites",
            json!({"call_site": site + 1, "file": file, "line": 1, "stack": format!("f ({file}:1)")}),
        );
        job.span("kernels", "k", MS, json!({"call_site": site + 1}));
    }
    job.save(&scratch, "job.jsonl");
    assert_has(&said(&scratch, "report job.jsonl -f json"), "secret");

    let viewer = Viewer::start(&scratch, "job.jsonl");
    let source = |viewer: &Viewer, file: &str| viewer.api("GET", &format!("source?file={file}"), "");
    served.iter().for_each(|file| assert_has(&source(&viewer, file).body, "inside"));
    assert!(refused.iter().chain(&["unnamed.py", "/etc/passwd"]).all(|file| source(&viewer, file).status == 403));
    let kernel = format!("item?table=kernels&rank=0&start={}&duration={MS}", viewer.extent().0 + 2 * MS);
    for path in ["report", "code", &kernel] {
        let reply = viewer.get(path).to_string();
        assert!(reply.contains("outside.py") && !reply.contains("secret"), "{reply}");
    }
    let viewer = Viewer::start(&scratch, &format!("job.jsonl --sources {}", elsewhere.path("").display()));
    assert_has(&source(&viewer, &outside).body, "secret");
}

#[test]
fn sql_changes_nothing_reads_no_file_and_leaves_nothing_behind() {
    let scratch = Scratch::new();
    small_job(&scratch);
    said(&scratch, "convert -i job.jsonl -d out");
    fs::create_dir(scratch.path("tmp")).unwrap();
    let contents = || Vec::from_iter(files(&scratch.path("")).into_iter().map(|path| (fs::read(&path).unwrap(), path)));
    let before = contents();
    let mut viewer = Viewer::of(Running::start(scratch.gputap("ui --no-open out").env("TMPDIR", scratch.path("tmp"))));
    for sql in [
        "COPY (SELECT 1) TO 'copy.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO 'copy.csv'",
        "CREATE EXTERNAL TABLE t STORED AS JSON LOCATION 'job.jsonl'",
        "SELECT * FROM 'job.jsonl'",
        "INSERT INTO kernels SELECT * FROM kernels",
        "SET datafusion.execution.batch_size = 1",
    ] {
        assert!(viewer.api("POST", "sql", sql).body.starts_with(r#"{"error":"#), "{sql}");
    }
    assert_eq!(viewer.api("POST", "csv", "SELECT name, -1 AS n FROM kernels LIMIT 1").body, "name,n\n'=1+1,-1\n");
    assert_eq!(viewer.api("POST", "csv", "SELECT name FROM copies").body, "name\n");
    assert_has(&viewer.api("POST", "sql", "SELECT * FROM generate_series(1, 5000)").body, r#""has_more":true"#);
    assert_eq!(viewer.get("report")["steps"]["count"], 3);
    viewer.process.signal(Signal::INT);
    assert!(viewer.process.wait().success() && contents() == before);
    assert_eq!(fs::read_dir(scratch.path("tmp")).unwrap().count(), 0);
}

#[test]
fn what_cannot_be_shown_is_refused_with_the_cause() {
    let scratch = Scratch::new();
    small_job(&scratch);
    said(&scratch, "convert -i job.jsonl -d out");
    let viewer = Viewer::start(&scratch, "out");
    for (arguments, cause) in [
        ("absent", "absent"),
        ("out --job other", "has no job `other`"),
        ("out --sources absent", "cannot open absent"),
        (&format!("out --port {}", viewer.port), "cannot listen on port"),
    ] {
        Outcome::of(&mut scratch.gputap(&format!("ui --no-open {arguments}"))).refused(cause);
    }
}
