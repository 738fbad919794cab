//! NVTX's extended payloads. NCCL's say which communicator a call is of, and how large it is.
//!
//! Where a field lies differs by release, so each is found by its name in the schema that NCCL registers.

use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gputap_ring::record::Kind;

use super::abi::*;
use super::{Handle, NOT_TRACKED};
use crate::collectives::{Arguments, word};
use crate::name::Name;
use crate::thread;

/// The name of each field that is read, and its size.
const FIELDS: [(&str, usize); 7] = [
    ("NCCL communicator ID", 8),
    ("Message size [bytes]", 8),
    ("Peer rank", 4),
    ("Parent NCCL communicator ID", 8),
    ("No. of ranks", 4),
    ("Rank", 4),
    ("Key", 4),
];
/// The releases of the extension that have the structs of `abi.rs`.
const COMPATIBLE: [u16; 2] = [0x0103, 0x0104];
const MAX_ENTRIES: usize = 64;

#[inline]
pub(super) fn is_nccl(domain: Handle) -> bool {
    domain.is_some_and(|domain| domain.bytes == b"NCCL")
}

/// It has a byte for each of [`FIELDS`]: its offset plus one, or 0 where the schema lacks it.
fn layout(schema: u64) -> Option<&'static AtomicU64> {
    word(("schema", schema))
}

unsafe extern "C" fn register_schema(domain: Handle, schema: *const Schema) -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 32);
    // SAFETY: NVTX's contract: the mask says which fields are set, and there are `count` entries.
    crate::guard(|| unsafe {
        let Some(schema) = schema.as_ref() else { return 0 };
        let has = |bits: u32| schema.mask & u64::from(bits) == u64::from(bits);
        let id = if has(HAS_ID) { schema.id } else { NEXT_ID.fetch_add(1, Relaxed) };
        if is_nccl(domain) && has(HAS_ENTRIES | HAS_COUNT) && !schema.entries.is_null() {
            let mut offsets = [0; 8];
            for (index, entry) in
                std::slice::from_raw_parts(schema.entries, schema.count.min(MAX_ENTRIES)).iter().enumerate()
            {
                let size = match entry.kind.try_into() {
                    Ok(UINT64 | SIZE) => 8,
                    Ok(INT) => 4,
                    _ => 0,
                };
                let field =
                    FIELDS.iter().position(|it| (it.0.as_bytes(), it.1) == (Name::from_c(entry.name).bytes, size));
                // A later entry at 0 leaves its place to the reader, which NCCL's never do.
                if let Some(field) = field.filter(|_| entry.flags == 0 && (index == 0 || entry.offset > 0)) {
                    offsets[field] = entry.offset.saturating_add(1).try_into().unwrap_or(0);
                }
            }
            layout(id).into_iter().for_each(|layout| layout.store(u64::from_le_bytes(offsets), Relaxed));
        }
        id
    })
}

/// # Safety
/// `data` is null, or what the job passed to NVTX.
pub(super) unsafe fn arguments(data: *const Payload) -> Arguments {
    // SAFETY: the caller's promise.
    let Some(data) = unsafe { data.as_ref() }.filter(|data| !data.bytes.is_null()) else { return Arguments::default() };
    let offsets = layout(data.schema).map_or(0, |layout| layout.load(Relaxed)).to_le_bytes();
    let place = |field: usize| {
        let offset = usize::from(offsets[field]).checked_sub(1)?;
        (offset + FIELDS[field].1 <= data.size).then(|| data.bytes.wrapping_byte_add(offset))
    };
    // SAFETY: the field lies in the payload.
    let wide = |field| place(field).map(|place| unsafe { place.cast::<u64>().read_unaligned() });
    // SAFETY: likewise.
    let narrow = |field| place(field).map(|place| unsafe { place.cast::<i32>().read_unaligned() });
    Arguments {
        communicator: wide(0).filter(|&id| id != 0),
        bytes: wide(1),
        peer: narrow(2),
        parent: wide(3),
        size: narrow(4),
        member: narrow(5),
        key: narrow(6),
    }
}

/// Its name would be in the payload. It is pushed all the same, so that its pop closes no other range.
extern "C" fn push(domain: Handle, _: *const Payload, _: usize) -> i32 {
    let domain = domain.copied().unwrap_or_default();
    thread::with(Some(Kind::Range), |thread| thread.push(domain, Name::default())).unwrap_or(NOT_TRACKED)
}

unsafe extern "C" fn pop(domain: Handle, data: *const Payload, count: usize) -> i32 {
    // SAFETY: NVTX's contract.
    unsafe { super::pop_with(domain, if count == 0 { std::ptr::null() } else { data }) }
}

/// Called by each library that uses one of NVTX's extensions. The functions that it leaves unset do nothing.
///
/// # Safety
/// `module` is NVTX's.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(module: *const Module) -> i32 {
    let functions =
        [(REGISTER_SCHEMA, register_schema as *const c_void), (PUSH_PAYLOAD, push as _), (POP_PAYLOAD, pop as _)];
    // SAFETY: NVTX's contract. A segment has `count` slots to write to.
    unsafe {
        let is_ours =
            |it: &&Module| u32::from(it.id) == PAYLOADS && COMPATIBLE.contains(&it.compatibility) && it.count > 0;
        let Some(segment) = module.as_ref().filter(is_ours).and_then(|module| module.segments.as_ref()) else {
            return 0;
        };
        for (slot, function) in functions.into_iter().filter(|(slot, _)| (*slot as usize) < segment.count) {
            *segment.slots.add(slot as usize) = function;
        }
    }
    1
}
