//! `gputap top`, on the stand-in. Other tests' captures show in it too.

use super::{ESCAPES, assert_harmless, assert_has, said};
use crate::support::{Outcome, Running, Scratch, eventually};

fn start(job: &str) -> (Scratch, Running) {
    let scratch = Scratch::with_config("[[stage]]\ntype = 'aggregate'\nwindow = '200ms'");
    let script = format!("cuda repeat=25 {{ push=step kernel=seen{ESCAPES} sleep=2 pop }} drop=7 say=ready listen");
    let mut run = Running::start(&mut scratch.job(&format!("-c c.toml --job {job}"), &script));
    run.expect("ready");
    (scratch, run)
}

fn own_line<'a>(screen: &'a str, job: &str) -> Option<Vec<&'a str>> {
    let words: Vec<_> = screen.lines().find(|line| line.contains(job))?.split_whitespace().collect();
    (words[1] == "25" && words.contains(&"7")).then_some(words)
}

#[test]
fn it_shows_steps_kernels_losses_and_sinks_of_a_running_capture() {
    let (scratch, run) = start("watched-once");
    let is_whole = |screen: &String| own_line(screen, "(watched-once)").is_some() && screen.contains("seen?]0;title");
    let screen = eventually(|| Some(said(&scratch, "top")).filter(is_whole));
    assert_harmless(&screen);
    let pid = run.pid().as_raw_pid().to_string();
    assert_eq!(own_line(&screen, "(watched-once)").unwrap()[0], pid);
    let details = screen.split_once(&format!("Sinks of {pid}")).unwrap().1;
    ["0  parquet", "Lost 7 records in the job"].into_iter().for_each(|words| assert_has(details, words));
}

#[test]
#[ignore = "needs tmux"]
fn in_a_terminal_it_follows_a_capture_and_leaves_at_q() {
    let (scratch, _run) = start("in-tmux");
    let tmux =
        |words: &[&str]| Outcome::of(scratch.command("tmux").args(["-u", "-S", "socket"]).args(words)).success().stdout;
    let command = format!("'{}' top; echo status $?; read line", env!("CARGO_BIN_EXE_gputap"));
    tmux(&["new-session", "-d", "-x", "100", "-y", "45", &command]);
    let screen = || tmux(&["capture-pane", "-p"]);
    eventually(|| {
        Some(screen()).filter(|screen| own_line(screen, "(in-tmux)").is_some() && screen.contains("q quits"))
    });
    tmux(&["send-keys", "q"]);
    let left = eventually(|| Some(screen()).filter(|screen| screen.contains("status")));
    tmux(&["kill-server"]);
    assert_eq!(left.trim(), "status 0");
}
