//! The `rename` stage: gives kernels other names, and keeps the first in `original_name`.

use anyhow::Result;
use gputap_config::{Options, Pattern};
use serde::Deserialize;

use crate::table::Text;
use crate::{Batch, Emitter, Run, Stage, Table};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    from: Option<Form>,
    pattern: Option<Pattern>,
    replacement: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Form {
    Marker,
    Mangled,
    Truncated,
}

enum Rename {
    From(Form),
    Replace(Pattern, String),
}

/// Makes a `rename` stage.
pub fn rename(options: &Options, _: &Run) -> Result<Box<dyn Stage>> {
    Ok(Box::new(match options.parse()? {
        Config { from: Some(form), pattern: None, replacement: None } => Rename::From(form),
        Config { from: None, pattern: Some(pattern), replacement: Some(replacement) } => {
            if let Some(group) = unknown_group(&pattern, &replacement) {
                let cause = format!(
                    "the pattern has no group `{group}`; write `${{1}}` before a letter, and `$$` for a dollar"
                );
                return Err(options.error("replacement", cause).into());
            }
            Rename::Replace(pattern, replacement)
        }
        _ => return Err(options.error("from", "give either it, or both `pattern` and `replacement`").into()),
    }))
}

/// The regex crate would put nothing in its place, and `$1_x` is such a group.
fn unknown_group(Pattern(pattern): &Pattern, replacement: &str) -> Option<String> {
    let references = regex::Regex::new(r"\$(?:\$|\{([^}]*)\}|([0-9A-Za-z_]+))").ok()?;
    let known = |group: &str| {
        group.parse().is_ok_and(|index: usize| index < pattern.captures_len())
            || pattern.capture_names().any(|name| name == Some(group))
    };
    let mut groups = references.captures_iter(replacement).filter_map(|found| found.get(1).or(found.get(2)));
    groups.find(|group| !known(group.as_str())).map(|group| group.as_str().to_owned())
}

/// A function's own name: without its result, namespaces, template arguments and parameters.
fn truncated(name: &str) -> &str {
    let mut depth = 0;
    let mut skipped = |character: char| {
        let inside = depth > 0;
        depth += i32::from(")>]".contains(character)) - i32::from("(<[".contains(character));
        inside || depth > 0 || character == ' '
    };
    let end = name.char_indices().rev().find(|&(_, character)| !skipped(character));
    let head = &name[..end.map_or(0, |(index, character)| index + character.len_utf8())];
    head.rsplit([' ', ':']).next().filter(|own| !own.is_empty()).unwrap_or(name)
}

impl Stage for Rename {
    fn process(&mut self, batch: Batch, out: &mut Emitter) -> Result<()> {
        if batch.table() != Table::Kernels {
            out.pass(batch);
            return Ok(());
        }
        let new: Vec<Option<Text>> = match self {
            Self::From(Form::Marker) => batch.column("marker"),
            Self::From(Form::Mangled) => batch.column("mangled_name"),
            Self::From(Form::Truncated) => batch.derive("name", |name| truncated(name).into()),
            Self::Replace(Pattern(pattern), with) => {
                batch.derive("name", |name| pattern.replace_all(name, &*with).into())
            }
        };
        let old = batch.column::<Text>("name");
        let or_old =
            |names: Vec<Option<Text>>| names.into_iter().zip(&old).map(|(name, old)| name.or_else(|| old.clone()));
        let renamed = batch.with_column("name", or_old(new))?;
        out.pass(renamed.with_column("original_name", or_old(batch.column("original_name")))?);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncating_leaves_the_functions_own_name() {
        for (name, own) in [
            ("void at::(anonymous namespace)::fill<float, a<b> >(float*, int (*)(int)) [clone .kd]", "fill"),
            ("transpose(int const*, int*)", "transpose"),
            ("triton_poi_fused_0", "triton_poi_fused_0"),
            ("(unknown name)", "(unknown name)"),
            ("名前<é>", "名前"),
        ] {
            assert_eq!(truncated(name), own);
        }
    }
}
