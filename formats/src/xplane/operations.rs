//! What the name of an operation says of its place in the model.

use std::sync::LazyLock;

use gputap_tables::{CallSite, Text, text};
use regex::Regex;

fn site<'a>(scopes: impl Iterator<Item = &'a str>, operator: &str, phase: Option<Text>) -> CallSite {
    let module = Vec::from_iter(scopes.filter(|scope| !scope.is_empty())).join(".");
    CallSite {
        module: (!module.is_empty()).then(|| module.into()),
        operator: (!operator.is_empty()).then(|| operator.into()),
        phase,
        ..CallSite::default()
    }
}

/// JAX's name is a path such as `jit(step)/transpose(jvp(Block))/attention/dot_general`.
pub(super) fn of_jax(path: &str) -> CallSite {
    let (scopes, operator) = path.rsplit_once('/').unwrap_or(("", path));
    let named = scopes.split('/').filter(|scope| !scope.contains("jit(")).map(|scope| {
        // A transformation wraps the outermost scope.
        scope.rsplit('(').next().unwrap_or_default().trim_end_matches(')')
    });
    let phase = match () {
        () if path.contains("transpose(") => Some(text!("backward")),
        () => path.contains("jvp(").then_some(text!("forward")),
    };
    site(named, operator, phase)
}

/// TensorFlow's name is a path and a type, such as `gradient_tape/model/dense/MatMul_1:MatMul`.
pub(super) fn is_of_tensorflow(name: &str) -> bool {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)^[\w./>-]+:[A-Z_]\w*$").expect("the pattern is valid"));
    NAME.is_match(name)
}

pub(super) fn of_tensorflow(name: &str) -> Option<CallSite> {
    let (path, operator) = name.split_once(':').filter(|_| is_of_tensorflow(name))?;
    let scopes = path.rsplit_once('/').map_or("", |(scopes, _)| scopes).split('/');
    let is_gradient = |scope: &str| ["gradient_tape", "gradients"].contains(&scope);
    let phase = scopes.clone().any(is_gradient).then_some(text!("backward"));
    Some(site(scopes.filter(|scope| !is_gradient(scope)), operator, phase))
}
