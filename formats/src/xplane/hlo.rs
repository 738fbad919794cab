//! The compiled programs in a trace, which say where in the job's source each of their operations was traced.

use anyhow::Result;
use foldhash::HashMap;
use gputap_core::call_sites::locate;
use gputap_tables::{CallSite, Text};
use prost::Message;

use super::operations;
use super::proto::{OpMetadata, StackFrameIndex};
use crate::reading::protobuf::{Field, NameBudget, text_of};
use crate::writing::protobuf::Bytes;

const MAX_FRAMES: usize = 256;

/// One XLA module.
#[derive(Default)]
pub(super) struct Program {
    operations: HashMap<Text, OpMetadata>,
    /// The operations by the names that their kernels have, where those are spelt otherwise.
    kernels: HashMap<Text, Text>,
    /// Equal fusions, which share the kernel of one of them, by the name of their group.
    duplicates: HashMap<Bytes, Vec<Text>>,
    frames: StackFrameIndex,
}

/// Ids count from 1, with 0 for none.
fn by_id<T>(all: &[T], id: i32) -> Option<&T> {
    all.get(usize::try_from(id).ok()?.checked_sub(1)?)
}

fn has_place(operation: &OpMetadata) -> bool {
    operation.stack_frame_id != 0 || !operation.source_file.is_empty()
}

/// An instruction's name and metadata, and the first computation that it calls.
fn instruction(message: Field<'_, '_>) -> Result<(Text, OpMetadata, Option<i64>)> {
    let (mut name, mut metadata, mut callee) = Default::default();
    message.for_each(|number, field| match number {
        1 => field.text().map(|text| name = text),
        7 => field.decode().map(|decoded| metadata = decoded),
        38 => field.first_packed().map(|first| callee = first),
        _ => Ok(()),
    })?;
    Ok((name, metadata, callee))
}

impl Program {
    /// Reads an `HloProto`, and passes over its constants, which can be large.
    pub(super) fn read(proto: Field<'_, '_>, budget: &mut NameBudget) -> Result<Self> {
        let (mut program, mut bodies) = (Self::default(), HashMap::default());
        proto.for_each_of(1, |module| {
            module.for_each(|number, field| match number {
                3 => program.add_computation(field, &mut bodies, budget),
                17 => {
                    program.frames = field.decode()?;
                    budget.take(2 * program.frames.encoded_len())
                }
                _ => Ok(()),
            })
        })?;
        Ok(program)
    }

    /// `bodies` has, for each computation so far, its last operation that has a place in the source. A fusion without
    /// a place of its own takes that of its body.
    fn add_computation(
        &mut self,
        computation: Field<'_, '_>,
        bodies: &mut HashMap<i64, OpMetadata>,
        budget: &mut NameBudget,
    ) -> Result<()> {
        let (mut id, mut last) = (0, None);
        computation.for_each(|number, field| {
            if number == 5 {
                id = field.number();
            } else if number == 2 {
                let (name, own, callee) = instruction(field)?;
                let inherited = callee.and_then(|callee| bodies.get(&callee)).filter(|_| !has_place(&own));
                let metadata = OpMetadata {
                    deduplicated_name: own.deduplicated_name.clone(),
                    ..inherited.cloned().unwrap_or(own)
                };
                if has_place(&metadata) {
                    last = Some(metadata.clone());
                }
                // Without a path it is the name of a parameter.
                if has_place(&metadata) || metadata.op_name.contains(&b'/') {
                    budget.take(2 * (name.len() + metadata.encoded_len()))?;
                    self.add_operation(name, metadata, callee.is_some());
                }
            }
            Ok(())
        })?;
        bodies.extend(last.map(|last| (id, last)));
        Ok(())
    }

    fn add_operation(&mut self, name: Text, metadata: OpMetadata, is_fusion: bool) {
        if is_fusion && name.contains(['.', '-']) {
            self.kernels.insert(name.replace(['.', '-'], "_").into(), name.clone());
        }
        if !metadata.deduplicated_name.is_empty() {
            self.duplicates.entry(metadata.deduplicated_name.clone()).or_default().push(name.clone());
        }
        self.operations.insert(name, metadata);
    }

    fn stack(&self, operation: &OpMetadata) -> Option<Text> {
        let StackFrameIndex { file_names, function_names, file_locations, stack_frames } = &self.frames;
        let frames = std::iter::successors(by_id(stack_frames, operation.stack_frame_id), |frame| {
            by_id(stack_frames, frame.parent_frame_id)
        });
        let line = |function: &[u8], file: &[u8], line: i32| {
            format!("{} ({}:{line})", text_of(function), text_of(file)).replace('\n', " ")
        };
        let lines = frames.take(MAX_FRAMES).filter_map(|frame| {
            let place = by_id(file_locations, frame.file_location_id)?;
            Some(line(
                by_id(function_names, place.function_name_id)?,
                by_id(file_names, place.file_name_id)?,
                place.line,
            ))
        });
        let mut lines = Vec::from_iter(lines);
        if lines.is_empty() && !operation.source_file.is_empty() {
            lines.push(line(b"<unknown>", &operation.source_file, operation.source_line));
        }
        (!lines.is_empty()).then(|| lines.join("\n").into())
    }

    pub(super) fn call_site(&self, operation: &str) -> Option<CallSite> {
        let operation = self.operations.get(operation)?;
        let path = text_of(&operation.op_name);
        let mut site = CallSite { stack: self.stack(operation), ..operations::of_jax(&path) };
        locate(&mut site);
        Some(site)
    }

    /// For a kernel that names no operation. It has what all the fusions that share it have in common.
    pub(super) fn call_site_of_kernel(&self, kernel: &str) -> Option<CallSite> {
        let name = self.kernels.get(kernel).map_or(kernel, |name| name);
        let group = &self.operations.get(name)?.deduplicated_name;
        let group = if group.is_empty() { name.as_bytes() } else { group };
        let duplicates = self.duplicates.get(group).into_iter().flatten().map(|name| name.as_str());
        let sharers = duplicates.chain(str::from_utf8(group)).filter_map(|name| self.call_site(name));
        let common = |one: Option<Text>, other: Option<Text>| one.filter(|one| Some(one) == other.as_ref());
        let mut site = sharers.reduce(|one, other| CallSite {
            stack: common(one.stack, other.stack),
            module: common(one.module, other.module),
            operator: common(one.operator, other.operator),
            phase: common(one.phase, other.phase),
            ..CallSite::default()
        })?;
        locate(&mut site);
        Some(site)
    }
}
