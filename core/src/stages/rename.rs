//! The `rename` stage: gives kernels other names, and keeps the first in `original_name`.

use anyhow::Result;
use gputap_config::{Options, Pattern};
use gputap_tables::{Batch, Kernel, Text};
use serde::Deserialize;

use crate::{Emitter, Stage};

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
    Original,
    Truncated,
}

enum Rename {
    From(Form),
    Replace(Pattern, String),
}

/// Makes a `rename` stage.
pub fn rename(options: &Options) -> Result<Box<dyn Stage>> {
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

/// A group that the replacement refers to and the pattern lacks, as `$1_x` does. The regex crate would put nothing there.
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
pub fn truncated(name: &str) -> &str {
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
        let Some(kernels) = batch.columns::<Kernel>() else {
            out.pass(batch);
            return Ok(());
        };
        let source = match self {
            Self::From(Form::Marker) => &kernels.marker,
            Self::From(Form::Mangled) => &kernels.mangled_name,
            Self::From(Form::Original) => &kernels.original_name,
            Self::From(Form::Truncated) | Self::Replace(..) => &kernels.name,
        };
        let new_name = source.map(|name| match &*self {
            Self::From(Form::Truncated) => Text::from(truncated(name)),
            Self::From(_) => name.into(),
            Self::Replace(Pattern(pattern), replacement) => pattern.replace_all(name, replacement).into(),
        });
        let old_name = |row| kernels.name.text(row).cloned();
        let original_name = |row| kernels.original_name.text(row).cloned().or_else(|| old_name(row));
        let renamed = batch.with_column(&kernels.name, |row| new_name(row).or_else(|| old_name(row)))?;
        out.pass(renamed.with_column(&kernels.original_name, original_name)?);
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
