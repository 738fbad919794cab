//! Calls AMD's rocprof-trace-decoder, through the one function that all of its releases have.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use libloading::Library;

use super::records::{Pc, array};
use super::write::FolderWriter;

const GFX_RECORD: u32 = 0;
const OCCUPANCY_RECORD: u32 = 1;
const COUNTER_RECORD: u32 = 2;
const WAVE_RECORD: u32 = 3;
const INFO_RECORD: u32 = 4;
const BUFFER_TOO_SMALL: u32 = 2;
const NO_SUCH_ADDRESS: u32 = 3;
/// The meanings of the decoder's info codes, which count from 1.
const WARNINGS: [&str; 3] = [
    "the GPU dropped some of the trace",
    "some instructions could not be matched to code",
    "some waves are incomplete",
];

struct CallbackState<'a> {
    unread: &'a [u8],
    writer: &'a mut FolderWriter,
    outcome: Result<()>,
}

type Parse = unsafe extern "C" fn(
    unsafe extern "C" fn(*mut *const u8, *mut usize, &mut CallbackState<'_>) -> usize,
    unsafe extern "C" fn(u32, *const c_void, usize, &mut CallbackState<'_>) -> u32,
    unsafe extern "C" fn(*mut c_char, *mut u64, *mut usize, Pc, &mut CallbackState<'_>) -> u32,
    *mut CallbackState<'_>,
) -> u32;

unsafe extern "C" fn on_read(first: *mut *const u8, count: *mut usize, state: &mut CallbackState<'_>) -> usize {
    let bytes = std::mem::take(&mut state.unread);
    // SAFETY: the decoder passes two valid pointers to write to.
    unsafe { (*first, *count) = (bytes.as_ptr(), bytes.len()) };
    bytes.len()
}

unsafe extern "C" fn on_records(kind: u32, first: *const c_void, count: usize, state: &mut CallbackState<'_>) -> u32 {
    let writer = &mut *state.writer;
    // SAFETY: `kind` gives the type of the `count` records at `first`.
    unsafe {
        match kind {
            GFX_RECORD => writer.gfx = first as usize,
            OCCUPANCY_RECORD => array(first.cast(), count).iter().for_each(|event| writer.occupancy(event)),
            COUNTER_RECORD => writer.counts(array(first.cast(), count)),
            WAVE_RECORD if state.outcome.is_ok() => {
                state.outcome = array(first.cast(), count).iter().try_for_each(|wave| writer.wave(wave))
            }
            INFO_RECORD => {
                let warnings = array(first.cast::<u32>(), count)
                    .iter()
                    .filter_map(|info| WARNINGS.get(info.checked_sub(1)? as usize));
                writer.warnings.extend(warnings.map(ToString::to_string));
            }
            _ => {}
        }
    }
    0
}

unsafe extern "C" fn on_instruction(
    text: *mut c_char,
    bytes: *mut u64,
    capacity: *mut usize,
    pc: Pc,
    state: &mut CallbackState<'_>,
) -> u32 {
    // The decoder also asks for addresses at which there is no code.
    let Ok(line) = state.writer.listing.line(pc) else {
        state.writer.warnings.extend(state.writer.listing.read_error(pc.object));
        return NO_SUCH_ADDRESS;
    };
    // SAFETY: the decoder passes a buffer of `*capacity` bytes, and valid pointers to write to.
    unsafe {
        if capacity.replace(line.text.len()) < line.text.len() {
            return BUFFER_TOO_SMALL;
        }
        text.copy_from_nonoverlapping(line.text.as_ptr().cast(), line.text.len());
        *bytes = line.bytes;
    }
    0
}

pub(super) struct Decoder(Library);

impl Decoder {
    pub(super) fn load(library_path: &[PathBuf]) -> Result<Self> {
        let path = gputap_native::rocm_library("librocprof-trace-decoder", library_path).context(
            "librocprof-trace-decoder.so was not found. Install it and give its folder to --att-library-path",
        )?;
        // SAFETY: the decoder runs in a process of its own, so a faulty library can harm nothing else.
        Ok(Self(unsafe { Library::new(path) }?))
    }

    pub(super) fn decode(&self, stream: &[u8], writer: &mut FolderWriter) -> Result<()> {
        let mut state = CallbackState { unread: stream, writer, outcome: Ok(()) };
        // SAFETY: this is the function's type in the decoder's header.
        let status = unsafe {
            self.0.get::<Parse>("rocprof_trace_decoder_parse_data")?(on_read, on_records, on_instruction, &mut state)
        };
        ensure!(status == 0, "AMD's decoder refuses it (status {status})");
        state.outcome
    }
}
