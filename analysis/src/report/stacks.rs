//! Groups the Python stacks of a hang's ranks, so that the odd one stands out.

use std::collections::BTreeMap;

use gputap_core::call_sites::locate;
use gputap_core::findings::Place;
use gputap_tables::{CallSite, printable};
use serde::Serialize;

use super::ranks::named;
use crate::page::{Block, Line};
use crate::row::Row;

const KEPT: usize = 16;
const SHOWN_FRAMES: usize = 8;

/// The ranks whose launching threads are at the same place.
#[derive(Serialize)]
pub(super) struct StackGroup {
    pub(super) ranks: Vec<i64>,
    pub(super) file: Option<String>,
    pub(super) line: Option<i32>,
    pub(super) function: Option<String>,
    stack: String,
}

/// The stack of a silent process's launching thread, and the user's line in it.
fn launching_thread(silence: &Row) -> Option<(String, Place)> {
    let stack = silence.optional_text("stack")?.split("\n\n").next()?.to_owned();
    let mut site = CallSite { stack: Some(stack.as_str().into()), ..CallSite::default() };
    locate(&mut site);
    Some((stack, Place::of(&site)))
}

/// Such as ``, in `load` at train.py:88``, or nothing.
pub(super) fn whereabouts(silence: &Row) -> String {
    let place = launching_thread(silence).unwrap_or_default().1;
    place.function.as_ref().map(|name| format!(", in `{}`{}", printable(name, 80), place.at())).unwrap_or_default()
}

/// The group of the first of `suspects` comes first, and then the smaller ones.
pub(super) fn grouped(silences: &[&Row], suspects: &[i64]) -> Vec<StackGroup> {
    let mut ranks = BTreeMap::<_, Vec<_>>::new();
    for silence in silences {
        if let Some(thread) = launching_thread(silence) {
            ranks.entry(thread).or_default().push(silence.whole("rank"));
        }
    }
    let group = |((stack, Place { file, line, function }), mut ranks): ((String, Place), Vec<i64>)| {
        ranks.sort_unstable();
        ranks.dedup();
        StackGroup {
            ranks,
            file: file.map(|it| it.to_string()),
            line,
            function: function.map(|it| it.to_string()),
            stack,
        }
    };
    let mut groups: Vec<_> = ranks.into_iter().map(group).collect();
    groups
        .sort_by_key(|it| (!suspects.first().is_some_and(|rank| it.ranks.contains(rank)), it.ranks.len(), it.ranks[0]));
    groups.truncate(KEPT);
    groups
}

pub(super) fn block(groups: &[StackGroup]) -> Option<Block> {
    let lines = groups.iter().flat_map(|group| {
        let who = [named(&group.ranks)].into_iter().chain(std::iter::repeat(String::new()));
        // A path's last two parts tell a package's file from the job's.
        let short = |frame: &str| match frame.split_once(" (").zip(frame.rmatch_indices('/').nth(1)) {
            Some(((function, _), (at, _))) if at > function.len() + 2 => format!("{function} (…{}", &frame[at..]),
            _ => frame.to_owned(),
        };
        who.zip(group.stack.lines().take(SHOWN_FRAMES)).map(move |(who, frame)| Line::of([who, short(frame)]))
    });
    Block::table(["", "stack, from the innermost frame"], lines)
}
