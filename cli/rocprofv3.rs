//! Reads a command line that was written for rocprofv3 or `rocpd convert`.

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::{CommandFactory, Parser};

use crate::arguments::Arguments;

/// Their flags that gputap lacks. One that ends in a dash stands for all that start so.
const LACKING: &str = "-E --extra-counters --scratch-memory-trace --kokkos-trace --rocdecode-trace --rocjpeg-trace \
    --hip-compiler-trace --hsa- -D --summary- -u --perfetto- --rocm-root --sdk- --readlink --realpath --benchmark-mode \
    -A --agent-index --agent-index-value --suppress-marker-preload --echo --disable-signal-handlers \
    --minimum-output-data --attach- --att- --start-marker --end-marker";

fn truth(word: &str) -> Option<bool> {
    let is_among = |words: [&str; 6]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
    (is_among(["true", "t", "yes", "y", "on", "1"]).then_some(true))
        .or(is_among(["false", "f", "no", "n", "off", "0"]).then_some(false))
}

/// Its switches take a value too, as in `--stats true`. Left in, that would be taken for the program to run.
fn without_truth_values(words: Vec<OsString>) -> Vec<OsString> {
    let command = Arguments::command();
    let switches = command
        .get_subcommands()
        .flat_map(|command| command.get_arguments())
        .filter(|flag| !flag.get_action().takes_values());
    let switches: Vec<_> = switches
        .flat_map(|flag| {
            let long = flag.get_long_and_visible_aliases().into_iter().flatten().map(|name| format!("--{name}"));
            long.chain(flag.get_short_and_visible_aliases().into_iter().flatten().map(|letter| format!("-{letter}")))
        })
        .collect();
    // Without a `--`, where a job's own words begin is not known here.
    let is_job = words.get(1).is_some_and(|word| word == "run");
    let is_attaching = words.get(2).is_some_and(|word| ["-p", "--pid", "--attach"].iter().any(|flag| word == flag));
    let ours =
        words.iter().position(|word| word == "--").unwrap_or(if is_job && !is_attaching { 0 } else { words.len() });
    let (mut kept, mut rest) = (Vec::new(), words.into_iter().enumerate().peekable());
    while let Some((index, word)) = rest.next() {
        let text = word.to_string_lossy();
        let (flag, attached) = text.split_once('=').map_or((&*text, None), |(flag, value)| (flag, Some(value)));
        let mut following = || truth(rest.next_if(|(_, next)| next.to_str().and_then(truth).is_some())?.1.to_str()?);
        match (index < ours && switches.iter().any(|known| known == flag))
            .then(|| attached.map_or_else(&mut following, truth))
            .flatten()
        {
            Some(true) => kept.push(flag.into()),
            Some(false) => {}
            None => kept.push(word),
        }
    }
    kept
}

/// Parses this process's arguments, or ends it.
pub(crate) fn parse() -> Arguments {
    Arguments::try_parse_from(without_truth_values(std::env::args_os().collect())).unwrap_or_else(|error| {
        let unknown = error
            .get(ContextKind::InvalidArg)
            .filter(|_| error.kind() == ErrorKind::UnknownArgument)
            .map(ToString::to_string);
        let is_lacking = |flag: &String| {
            LACKING.split(' ').any(|known| flag == known || (known.ends_with('-') && flag.starts_with(known)))
        };
        let refusal = |flag| {
            clap::Error::raw(
                ErrorKind::UnknownArgument,
                format!("gputap does not have rocprofv3's `{flag}`; docs/rocprofv3.md says what it has\n"),
            )
        };
        unknown.filter(is_lacking).map_or(error, refusal).exit()
    })
}
