//! Writers into a caller's buffer.

use std::fmt;

use super::{Encoding, HEADER_BYTES, Message, RelationshipKind, id};

/// Each message's name, its name for people, its argument types and their names. Its id is its place here.
const DECLARATIONS: [[&str; 4]; 5] = [
    ["declareLabel", "declare label", "ps", "guid,value"],
    ["declareEntity", "declare entity", "p", "guid"],
    ["declareEventClass", "declare event class", "pp", "guid,nameGuid"],
    [
        "declareRelationship",
        "declare relationship",
        "Ipppp",
        "relationshipType,relationshipGuid,headGuid,tailGuid,attributeGuid",
    ],
    ["declareEvent", "declare event", "@tp", "timestamp,threadId,eventGuid"],
];
const STREAM_VERSION: u8 = 4;
const GUID_BYTES: u8 = 8;

/// Why nothing was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WriteError {
    /// The buffer is too short. One of this many bytes would do.
    Exhausted(usize),
    /// The protocol has no way to say this, whatever the buffer.
    Invalid(&'static str),
}

impl fmt::Display for WriteError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exhausted(needed) => write!(out, "the buffer is shorter than the {needed} bytes needed"),
            Self::Invalid(cause) => out.write_str(cause),
        }
    }
}

impl std::error::Error for WriteError {}

/// Bytes on their way. They reach the caller's buffer only once they are whole and known to fit.
struct Draft(Encoding, Vec<u8>);

impl Draft {
    fn new(encoding: Encoding) -> Self {
        Self(encoding, Vec::with_capacity(64))
    }

    fn number<const N: usize>(mut self, mut little_endian: [u8; N]) -> Self {
        if self.0.big_endian {
            little_endian.reverse();
        }
        self.1.extend(little_endian);
        self
    }

    fn word(self, value: u32) -> Self {
        self.number(value.to_le_bytes())
    }

    fn wide(self, values: &[u64]) -> Self {
        values.iter().fold(self, |draft, value| draft.number(value.to_le_bytes()))
    }

    fn string(self, text: &str) -> Result<Self, WriteError> {
        if !text.is_ascii() || text.contains('\0') {
            return Err(WriteError::Invalid("a string may hold only ASCII, and no NUL"));
        }
        let length = u32::try_from(text.len() + 1).map_err(|_| WriteError::Invalid("the string is too long"))?;
        let mut draft = self.word(length);
        draft.1.extend(text.bytes().chain([0; 4]).take((text.len() + 1).next_multiple_of(4)));
        Ok(draft)
    }

    fn into_packet(self, id: u32) -> Self {
        let mut packet = Self::new(self.0).word(id).word(self.1.len() as u32);
        packet.1.extend(self.1);
        packet
    }

    fn copy_to(self, buffer: &mut [u8]) -> Result<usize, WriteError> {
        let length = self.1.len();
        buffer.get_mut(..length).ok_or(WriteError::Exhausted(length))?.copy_from_slice(&self.1);
        Ok(length)
    }
}

impl Encoding {
    /// Writes an SWTrace string, and returns its bytes: the length with the NUL, the text, and NULs up to a multiple of 4.
    pub fn write_string(self, text: &str, buffer: &mut [u8]) -> Result<usize, WriteError> {
        Draft::new(self).string(text)?.copy_to(buffer)
    }

    /// Writes a message, and returns its bytes. A timeline packet's body is a row of these.
    pub fn write_message(self, message: &Message, buffer: &mut [u8]) -> Result<usize, WriteError> {
        let draft = Draft::new(self);
        match *message {
            Message::Label { guid, ref text } => draft.word(0).wide(&[guid]).string(text)?,
            Message::Entity { guid } => draft.word(1).wide(&[guid]),
            Message::EventClass { guid, name } => draft.word(2).wide(&[guid, name]),
            Message::Relationship { kind, .. } if kind.0 > RelationshipKind::LABEL.0 => {
                return Err(WriteError::Invalid("a relationship's type is 0, 1, 2 or 3"));
            }
            Message::Relationship { kind, guid, head, tail, attribute } => {
                draft.word(3).word(kind.0).wide(&[guid, head, tail, attribute])
            }
            Message::Event { time_ns, thread, guid } if self.wide_thread_ids => {
                draft.word(4).wide(&[time_ns, thread, guid])
            }
            Message::Event { time_ns, thread, guid } => {
                let thread = thread.try_into().map_err(|_| WriteError::Invalid("the thread's id needs eight bytes"))?;
                draft.word(4).wide(&[time_ns]).word(thread).wide(&[guid])
            }
        }
        .copy_to(buffer)
    }

    /// Writes the packet that declares the five messages, and returns its 451 bytes.
    ///
    /// As in Arm NN, the length leaves out the count of declarations, so the last string lacks its NULs.
    pub fn write_directory(self, buffer: &mut [u8]) -> Result<usize, WriteError> {
        let sizes = vec![STREAM_VERSION, GUID_BYTES, if self.wide_thread_ids { 8 } else { 4 }];
        let mut draft = Draft(self, sizes).word(DECLARATIONS.len() as u32);
        for (id, strings) in (0..).zip(DECLARATIONS) {
            draft = strings.into_iter().try_fold(draft.word(id), Draft::string)?;
        }
        draft.1.truncate(draft.1.len() - size_of::<u32>());
        draft.into_packet(id::TIMELINE_DIRECTORY).copy_to(buffer)
    }

    /// The header of a timeline packet with this many bytes of messages.
    pub fn timeline_header(self, bytes: usize) -> Result<[u8; HEADER_BYTES], WriteError> {
        if bytes >= 1 << 24 {
            return Err(WriteError::Invalid("a timeline packet's length has 24 bits"));
        }
        let mut header = [0; _];
        Draft::new(self).word(id::TIMELINE).word(bytes as u32).copy_to(&mut header).map(|_| header)
    }

    /// A server's answer to the metadata: the acknowledgement, and the order to turn the timeline on.
    pub(crate) fn welcome(self) -> Vec<u8> {
        [id::ACKNOWLEDGEMENT, id::TIMELINE_ON].map(|id| Draft::new(self).into_packet(id).1).concat()
    }

    /// A server's order to sample these counters.
    pub(crate) fn selection(self, period_us: u32, uids: impl Iterator<Item = u16>) -> Vec<u8> {
        let body = uids.fold(Draft::new(self).word(period_us), |draft, uid| draft.number(uid.to_le_bytes()));
        body.into_packet(id::COUNTER_SELECTION).1
    }
}
