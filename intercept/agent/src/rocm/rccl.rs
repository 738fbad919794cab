//! The arguments of RCCL's calls. A communicator is an address there, so it is given an id that every rank agrees on.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use super::abi::*;
use crate::collectives::{Arguments, hash, word};

/// By `ncclDataType_t`.
const ELEMENT_BYTES: [u64; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];

fn id_of(address: u64) -> Option<u64> {
    Some(word(("address", address))?.load(Relaxed)).filter(|&id| id != 0)
}

/// # Safety
/// `payload` is that of a call of this function.
pub(super) unsafe fn arguments(function: &[u8], payload: *const c_void) -> Option<Arguments> {
    // SAFETY: the caller's promise.
    let (communicator, count, kind, peer) = unsafe {
        match function {
            b"ncclSend" | b"ncclRecv" => {
                sized::<RcclSend>(payload).map(|it| (it.communicator, Some(it.count), it.kind, Some(it.peer)))?
            }
            b"ncclReduce" => sized::<RcclReduce>(payload).map(|it| (it.communicator, Some(it.count), it.kind, None))?,
            b"ncclAllToAllv" => sized::<RcclUneven>(payload).map(|it| (it.communicator, None, 0, None))?,
            b"ncclAllReduce"
            | b"ncclAllReduceWithBias"
            | b"ncclAllGather"
            | b"ncclReduceScatter"
            | b"ncclAllToAll"
            | b"ncclBroadcast"
            | b"ncclGather"
            | b"ncclScatter" => {
                sized::<RcclAllReduce>(payload).map(|it| (it.communicator, Some(it.count), it.kind, None))?
            }
            _ => return None,
        }
    };
    let bytes = count.zip(ELEMENT_BYTES.get(kind as usize)).and_then(|(count, &each)| count.checked_mul(each));
    Some(Arguments { communicator: id_of(communicator), bytes, peer, ..Arguments::default() })
}

/// The communicator that a call has made, if any.
///
/// # Safety
/// `payload` is that of a call of this function, which is returning.
pub(super) unsafe fn made(function: &[u8], payload: *const c_void) -> Option<Arguments> {
    // SAFETY: the caller's promise. RCCL has written the new communicator to the place that it was given.
    let (address, made) = unsafe {
        match function {
            b"ncclCommInitRank" | b"ncclCommInitRankConfig" => {
                let it = sized::<RcclInit>(payload)?;
                let (communicator, size, member) = (Some(hash(it.unique)), Some(it.members), Some(it.member));
                (*it.made.as_ref()?, Arguments { communicator, size, member, ..Arguments::default() })
            }
            b"ncclCommSplit" => {
                // All ranks of the parent split it in the same order, also those that get no part.
                let (it, none) = (sized::<RcclSplit>(payload)?, Arguments::default());
                let parent = id_of(it.parent);
                let splits = parent.and_then(|id| Some(word(("splits", id))?.fetch_add(1, Relaxed)));
                let communicator = splits.map(|splits| hash((parent, splits, it.color)));
                (*it.made.as_ref()?, Arguments { communicator, parent, key: Some(it.key), ..none })
            }
            _ => return None,
        }
    };
    word(("address", Some(address).filter(|&it| it != 0)?))?.store(made.communicator.unwrap_or(0), Relaxed);
    Some(made)
}
