//! Reads a thread's Python frames from outside. The thread runs on meanwhile, so nothing that is read is trusted, and a
//! stack that makes no sense is no stack.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use gputap_ring::FrameLayout;
use gputap_ring::record::NONE;

use super::lines::line_offset;
use super::memory::Memory;

// These places are the same in every supported release.
const OBJECT_TYPE: u32 = 8;
const OBJECT_LENGTH: u32 = 16;
const STRING_STATE: u32 = 32;
const BYTES_DATA: u64 = 32;
const THREAD_LINKS: [u32; 2] = [0, 8];
const REFERENCE_TAG: u64 = 3;
const OWNED_BY_INTERPRETER: u8 = 3;

const MAX_FRAMES: usize = 256;
const MAX_THREADS: usize = 1024;
const MAX_TEXT_CHARACTERS: u64 = 400;
const MAX_TABLE_BYTES: u64 = 1 << 20;
const MAX_CODE_BYTES: usize = 1 << 20;
/// A code object can be freed, and its address become another's. So what is known of one is checked this often.
const CHECK_CODE_EVERY: Duration = Duration::from_secs(1);

struct Code {
    /// The addresses of its file, its name and its table of lines, and its first line.
    identity: [u64; 4],
    checked: Instant,
    file: String,
    function: String,
    name_hash: u64,
    line_table: Vec<u8>,
    /// Whether its frames are left out, as they are from call sites.
    is_hidden: bool,
}

/// A code object's address, and a line.
pub(super) type Frame = (u64, i32);

pub(super) struct FrameReader {
    memory: Memory,
    layout: FrameLayout,
    codes: HashMap<u64, Code>,
    code_bytes: usize,
}

impl FrameReader {
    pub(super) fn new(memory: Memory, layout: FrameLayout) -> Self {
        Self { memory, layout, codes: HashMap::default(), code_bytes: 0 }
    }

    /// The states of the interpreter's threads other than this one.
    pub(super) fn other_threads(&mut self, state: u64) -> Vec<u64> {
        let mut others = Vec::new();
        for link in THREAD_LINKS {
            let next = |&state: &u64| self.memory.word(state, link).filter(|&next| next != 0);
            others.extend(std::iter::successors(Some(state), next).skip(1).take(MAX_THREADS));
        }
        others
    }

    /// A thread's frames, from the innermost. They are valid until the next call.
    pub(super) fn frames(&mut self, state: u64) -> Option<Vec<Frame>> {
        if self.code_bytes > MAX_CODE_BYTES {
            (self.codes, self.code_bytes) = Default::default();
        }
        // The frames are read first, since they are what changes.
        let (positions, now) = (self.positions(state)?, Instant::now());
        let mut frames = Vec::with_capacity(positions.len());
        for (address, position) in positions {
            let FrameLayout { minor, instructions, .. } = self.layout;
            let instruction = match minor {
                9 => i64::from(position as i32),
                10 => 2 * i64::from(position as i32),
                _ => position.wrapping_sub(address).wrapping_sub(instructions.into()) as i64,
            };
            let code = self.code(address, now)?;
            if !code.is_hidden {
                let line = (code.identity[3] as i32).wrapping_add(line_offset(minor, &code.line_table, instruction));
                frames.push((address, line));
            }
        }
        Some(frames)
    }

    /// The code of each frame, and the field that says where in it the frame is.
    fn positions(&mut self, state: u64) -> Option<Vec<(u64, u64)>> {
        let (memory, layout) = (&mut self.memory, &self.layout);
        memory.forget();
        let mut frame = memory.word(state, layout.innermost)?;
        if layout.inner != NONE && frame != 0 {
            frame = memory.word(frame, layout.inner)?;
        }
        let mut positions = Vec::new();
        for _ in 0..MAX_FRAMES {
            if frame == 0 {
                break;
            }
            if layout.owner == NONE || memory.field::<1>(frame, layout.owner)?[0] < OWNED_BY_INTERPRETER {
                let position = match layout.minor {
                    ..=10 => u32::from_ne_bytes(memory.field(frame, layout.position)?).into(),
                    _ => memory.word(frame, layout.position)?,
                };
                positions.push((memory.word(frame, layout.code)? & !REFERENCE_TAG, position));
            }
            frame = memory.word(frame, layout.previous)?;
        }
        Some(positions)
    }

    fn code(&mut self, address: u64, now: Instant) -> Option<&Code> {
        if self.codes.get(&address).is_none_or(|code| now - code.checked > CHECK_CODE_EVERY) {
            let (memory, layout) = (&mut self.memory, &self.layout);
            memory.word(address, OBJECT_TYPE).filter(|&kind| kind == layout.code_type)?;
            let identity = [
                memory.word(address, layout.file)?,
                memory.word(address, layout.file.checked_add(8)?)?,
                memory.word(address, layout.line_table)?,
                u32::from_ne_bytes(memory.field(address, layout.first_line)?).into(),
            ];
            match self.codes.get_mut(&address).filter(|code| code.identity == identity) {
                Some(code) => code.checked = now,
                None => {
                    let code = self.read_code(identity, now)?;
                    self.code_bytes +=
                        size_of::<Code>() + code.file.len() + code.function.len() + code.line_table.len();
                    self.codes.insert(address, code);
                }
            }
        }
        self.codes.get(&address)
    }

    fn read_code(&mut self, identity: [u64; 4], checked: Instant) -> Option<Code> {
        let (file, function) = (self.string(identity[0])?, self.string(identity[1])?);
        let length = self.memory.word(identity[2], OBJECT_LENGTH).filter(|&length| length <= MAX_TABLE_BYTES)?;
        let line_table = self.memory.bytes(identity[2].checked_add(BYTES_DATA)?, length as usize)?;
        let is_module_call = file.ends_with("torch/nn/modules/module.py") && function.contains("call_impl");
        let is_hidden = is_module_call || file.starts_with("<gputap>");
        let name_hash = foldhash::quality::FixedState::default().hash_one((&file, &function));
        Some(Code { identity, checked, file, function, name_hash, line_table, is_hidden })
    }

    fn string(&mut self, address: u64) -> Option<String> {
        let (length, [state]) = (self.memory.word(address, OBJECT_LENGTH)?, self.memory.field(address, STRING_STATE)?);
        let (width, is_compact, is_ascii) = (u64::from(state >> 2 & 7), state & 32 != 0, state & 64 != 0);
        if !is_compact || ![1, 2, 4].contains(&width) {
            return Some("?".into());
        }
        let kept = length.min(MAX_TEXT_CHARACTERS);
        let offset = (length - kept).checked_mul(width)?;
        let start =
            address.checked_add(self.layout.string_headers[usize::from(!is_ascii)].into())?.checked_add(offset)?;
        let character = |bytes: &[u8]| {
            let number = bytes.iter().rev().fold(0, |number, &byte| number << 8 | u32::from(byte));
            char::from_u32(number).filter(|it| !it.is_control()).unwrap_or('\u{fffd}')
        };
        Some(self.memory.bytes(start, (kept * width) as usize)?.chunks(width as usize).map(character).collect())
    }

    /// The same for frames that have the same [`Self::text`].
    pub(super) fn key(&self, frames: &[Frame]) -> u64 {
        let places: Vec<_> = frames.iter().map(|(code, line)| (self.codes[code].name_hash, line)).collect();
        foldhash::quality::FixedState::default().hash_one(places)
    }

    /// As in the column `stack`.
    pub(super) fn text(&self, frames: &[Frame]) -> String {
        let line = |(code, line): &Frame| format!("{} ({}:{line})", self.codes[code].function, self.codes[code].file);
        frames.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}
