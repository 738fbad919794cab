//! Reads a command line that was written for rocprofv3 or `rocpd convert`.

mod input_file;

use std::ffi::OsString;
use std::path::Path;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, CommandFactory, Parser};
use gputap_storage::DEFAULT_FOLDER;

use crate::arguments::{Arguments, Command, RunFlags};
pub(crate) use input_file::has_jobs;

/// Their flags that gputap lacks. One that ends in a dash stands for all that start so.
const LACKING: &str = "--kfd- --ompt-trace --spm --spm- --sdk-version --benchmark-mode --suppress-marker-preload --echo \
    --pmc-groups --pmc-group-interval --annotate- --no-annotate-kfd";
/// A file's name has at most 255 bytes.
const MAX_ARGUMENT_CHARACTERS: usize = 150;

fn truth(word: &str) -> Option<bool> {
    let is_among = |words: [&str; 6]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
    (is_among(["true", "t", "yes", "y", "on", "1"]).then_some(true))
        .or(is_among(["false", "f", "no", "n", "off", "0"]).then_some(false))
}

fn spellings(flag: &Arg) -> impl Iterator<Item = String> {
    let long = flag.get_long_and_visible_aliases().into_iter().flatten().map(|name| format!("--{name}"));
    long.chain(flag.get_short_and_visible_aliases().into_iter().flatten().map(|letter| format!("-{letter}")))
}

/// The last word on a switch counts. A kind of record that is off stays out of the groups that have it.
fn set_switch(words: &mut Vec<OsString>, flag: &Arg, is_on: bool) {
    let name = flag.get_long().unwrap_or_default();
    let (on, off) = (format!("--{name}"), format!("--without={name}"));
    words.retain(|word| **word != *on && **word != *off);
    words.extend(if is_on { Some(on.into()) } else { name.ends_with("-trace").then(|| off.into()) });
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
            Some(flag) => {
                let following = || truth(rest.next_if(|next| next.to_str().and_then(truth).is_some())?.to_str()?);
                room = 0;
                if let Some(is_on) = attached.map_or_else(following, truth) {
                    set_switch(&mut kept, flag, is_on);
                    continue;
                }
                set_switch(&mut kept, flag, true);
                continue;
            }
            None if text.starts_with('-') && text != "--" => room = 0,
            None if room > 0 && text != "--" => {
                room -= 1;
                // As in `-f csv, json`.
                if room > 0 && text.ends_with(',') {
                    kept.push(text.trim_end_matches(',').into());
                    continue;
                }
            }
            None if text == "--" || command.get_name() == "run" => {
                return kept.into_iter().chain([word]).chain(rest).collect();
            }
            None => command = command.find_subcommand(&text).unwrap_or(command),
        }
        kept.push(word);
    }
    kept
}

fn try_parse(words: Vec<OsString>) -> Result<Arguments, clap::Error> {
    Arguments::try_parse_from(without_truth_values(words)).map_err(|error| {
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
        unknown.filter(is_lacking).map_or(error, refusal)
    })
}

/// Fills in `%argv%`, `%argt%` and `%args%`: the job's words, those with the program's base name, and its arguments alone.
fn name_after_arguments(flags: &mut RunFlags) {
    let Some((program, arguments)) = flags.command.split_first() else { return };
    let base_name = Path::new(program).file_name().unwrap_or(program).to_owned();
    for (placeholder, first) in [("%argv%", Some(program)), ("%argt%", Some(&base_name)), ("%args%", None)] {
        let words = Vec::from_iter(first.into_iter().chain(arguments).map(|word| word.to_string_lossy())).join("_");
        let plain = |it: char| if it.is_ascii_alphanumeric() || "-+=".contains(it) { it } else { '_' };
        let value: String = words.chars().take(MAX_ARGUMENT_CHARACTERS).map(plain).collect();
        let output = &mut flags.capture.output;
        for name in [&mut output.output_directory, &mut output.output_file].into_iter().flatten() {
            *name = name.replace(placeholder, &value);
        }
    }
}

/// The command line of each job in an input file: the file's flags, and then the user's.
fn passes(words: &[OsString], file: &Path) -> Result<Vec<Arguments>, clap::Error> {
    let refusal = |cause: String| clap::Error::raw(ErrorKind::Io, format!("{}: {cause}\n", file.display()));
    let jobs = input_file::read(file).map_err(|cause| refusal(format!("{cause:#}")))?;
    let (before, after) =
        words.split_at(words.iter().position(|word| word == "run" || word == "attach").unwrap_or(0) + 1);
    let mut passes = Vec::new();
    for (job, number) in jobs.iter().zip(1..) {
        let parsed = try_parse([before, job, after].concat());
        let first_line =
            |error: clap::Error| error.to_string().lines().next().unwrap_or_default().replacen("error: ", "", 1);
        let mut pass = parsed.map_err(|error| refusal(format!("job {number}: {}", first_line(error))))?;
        match &mut pass.command {
            _ if jobs.len() == 1 => {}
            Command::Run(flags) if flags.attach.is_none() => {
                let folder = flags.capture.output.output_directory.get_or_insert(DEFAULT_FOLDER.to_owned());
                *folder = format!("{}/pass_{number}", folder.trim_end_matches('/'));
            }
            _ => {
                return Err(refusal(
                    "several jobs need the program to run several times, which attaching cannot do".into(),
                ));
            }
        }
        passes.push(pass);
    }
    Ok(passes)
}

/// Parses this process's arguments, or ends it. An input file with several jobs gives a command line for each.
pub(crate) fn parse() -> Vec<Arguments> {
    let words: Vec<_> = std::env::args_os().collect();
    let arguments = try_parse(words.clone()).unwrap_or_else(|error| error.exit());
    let input = match &arguments.command {
        Command::Run(flags) => flags.capture.hardware.input.clone(),
        Command::Attach(flags) => flags.capture.hardware.input.clone(),
        _ => None,
    };
    let mut all = match input.filter(|path| has_jobs(path)) {
        Some(file) => passes(&words, &file).unwrap_or_else(|error| error.exit()),
        None => vec![arguments],
    };
    for arguments in &mut all {
        if let Command::Run(flags) = &mut arguments.command {
            name_after_arguments(flags);
        }
    }
    all
}
