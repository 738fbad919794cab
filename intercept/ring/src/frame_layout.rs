//! What gputap needs to read the job's Python frames from outside.

use bytemuck::{Pod, Zeroable};

pub(crate) const LAYOUT_WORDS: usize = size_of::<FrameLayout>() / 8;

/// The layout of the job's CPython. The numbers after `minor` are offsets in bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct FrameLayout {
    /// The address of the type of code objects.
    pub code_type: u64,
    /// Python's minor version.
    pub minor: u32,
    /// From a thread's state to its innermost frame, or to a struct that has that frame at `inner`.
    pub innermost: u32,
    /// [`crate::record::NONE`] where there is no such struct.
    pub inner: u32,
    /// A frame's caller.
    pub previous: u32,
    /// A frame's code.
    pub code: u32,
    /// The instruction that a frame is at.
    pub position: u32,
    /// A frame's owner, or [`crate::record::NONE`].
    pub owner: u32,
    /// A code object's instructions.
    pub instructions: u32,
    /// A code object's file. The function's name follows it.
    pub file: u32,
    /// A code object's first line.
    pub first_line: u32,
    /// A code object's table of lines.
    pub line_table: u32,
    /// The size of a string's header, with only ASCII and with other characters.
    pub string_headers: [u16; 2],
}
