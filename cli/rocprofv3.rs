//! Reads a command line that was written for rocprofv3 or `rocpd convert`.

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, CommandFactory, Parser};

use crate::arguments::Arguments;

/// Their flags that gputap lacks. One that ends in a dash stands for all that start so.
const LACKING: &str = "-E --extra-counters --kokkos-trace --rocdecode-trace --rocjpeg-trace --hip-compiler-trace --hsa- \
    --summary- --perfetto- --rocm-root --sdk- --readlink --realpath --benchmark-mode -A --agent-index \
    --agent-index-value --suppress-marker-preload --echo --minimum-output-data --attach- --att- --start-marker \
    --end-marker";

fn truth(word: &str) -> Option<bool> {
    let is_among = |words: [&str; 6]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
    (is_among(["true", "t", "yes", "y", "on", "1"]).then_some(true))
        .or(is_among(["false", "f", "no", "n", "off", "0"]).then_some(false))
}

fn spellings(flag: &Arg) -> impl Iterator<Item = String> {
    let long = flag.get_long_and_visible_aliases().into_iter().flatten().map(|name| format!("--{name}"));
    long.chain(flag.get_short_and_visible_aliases().into_iter().flatten().map(|letter| format!("-{letter}")))
}

/// Its switches take a value too, as in `--stats true`. Left in, that would be taken for the program to run.
/// The job's own words stay as they are.
fn without_truth_values(words: Vec<OsString>) -> Vec<OsString> {
    let mut top = Arguments::command();
    top.build();
    let mut rest = words.into_iter().peekable();
    // How many more words the last flag can take.
    let (mut command, mut room, mut kept) = (&top, 0, Vec::from_iter(rest.next()));
    while let Some(word) = rest.next() {
        let text = word.to_string_lossy().into_owned();
        let (name, attached) = text.split_once('=').map_or((&*text, None), |(name, value)| (name, Some(value)));
        match command.get_arguments().find(|flag| spellings(flag).any(|known| known == name)) {
            Some(flag) if flag.get_action().takes_values() => {
                room = flag.get_num_args().filter(|_| attached.is_none()).map_or(0, |count| count.max_values());
            }
            Some(_) => {
                let following = || truth(rest.next_if(|next| next.to_str().and_then(truth).is_some())?.to_str()?);
                room = 0;
                if let Some(is_on) = attached.map_or_else(following, truth) {
                    kept.extend(is_on.then(|| name.into()));
                    continue;
                }
            }
            None if text.starts_with('-') && text != "--" => room = 0,
            None if room > 0 && text != "--" => room -= 1,
            None if text == "--" || command.get_name() == "run" => {
                return kept.into_iter().chain([word]).chain(rest).collect();
            }
            None => command = command.find_subcommand(&text).unwrap_or(command),
        }
        kept.push(word);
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
