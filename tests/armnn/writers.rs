//! The writers of timeline packets, case by case.

use gputap::armnn::{Encoding, Message, RelationshipKind, WriteError};

const GUID: u64 = 123_456;
const UNTOUCHED: u8 = 0xee;

fn label(text: &str) -> Message {
    Message::Label { guid: GUID, text: text.into() }
}

fn relationship(kind: u32) -> Message {
    Message::Relationship { kind: RelationshipKind(kind), guid: GUID, head: 2, tail: 3, attribute: 4 }
}

const ENTITY: Message = Message::Entity { guid: GUID };
const EVENT_CLASS: Message = Message::EventClass { guid: GUID, name: 789 };
const EVENT: Message = Message::Event { time_ns: 456_789, thread: 42, guid: GUID };

/// Writes a message, or else the directory, into the start of a larger area. Nothing else may change.
fn write(encoding: Encoding, message: Option<&Message>, room: Option<usize>) -> Result<Vec<u8>, WriteError> {
    let mut area = [UNTOUCHED; 600];
    let buffer = room.map(|room| &mut area[..room]).unwrap_or_default();
    let outcome = match message {
        Some(message) => encoding.write_message(message, buffer),
        None => encoding.write_directory(buffer),
    };
    assert!(area[outcome.unwrap_or(0)..].iter().all(|&byte| byte == UNTOUCHED));
    outcome.map(|length| area[..length].to_vec())
}

fn written(message: &Message) -> Result<Vec<u8>, WriteError> {
    write(Encoding::default(), Some(message), Some(512))
}

fn fields(words: &[u32], wide: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).chain(wide.iter().flat_map(|word| word.to_le_bytes())).collect()
}

macro_rules! short_buffers {
    ($($writer:ident: $message:expr, $needed:literal, $($case:ident $room:expr),*;)*) => {$(
        mod $writer {
            use super::*;
            $(
                #[test]
                fn $case() {
                    assert_eq!(write(Encoding::default(), $message, $room), Err(WriteError::Exhausted($needed)));
                }
            )*
        }
    )*};
}

short_buffers! {
    label_exhausts: Some(&label("some label")), 28, no_buffer None, an_empty_one Some(0), ten_bytes Some(10);
    relationship_exhausts: Some(&relationship(2)), 40, no_buffer None, an_empty_one Some(0), ten_bytes Some(10);
    directory_exhausts: None, 451, no_buffer None, an_empty_one Some(0);
    entity_exhausts: Some(&ENTITY), 12, no_buffer None, an_empty_one Some(0), ten_bytes Some(10);
    event_class_exhausts: Some(&EVENT_CLASS), 20, no_buffer None, an_empty_one Some(0), ten_bytes Some(10);
    event_exhausts: Some(&EVENT), 24, no_buffer None, an_empty_one Some(0), ten_bytes Some(10);
}

#[test]
fn a_label_that_is_not_ascii_is_invalid() {
    assert!(matches!(written(&label("s0m€ l@b€l")), Err(WriteError::Invalid(_))));
}

#[test]
fn a_label_has_its_fields() {
    let expected = [&fields(&[0], &[GUID])[..], &fields(&[11], &[]), b"some label\0\0"].concat();
    assert_eq!((written(&label("some label")), expected.len()), (Ok(expected.clone()), 28));
}

#[test]
fn a_relationship_of_type_five_is_invalid() {
    assert!(matches!(written(&relationship(5)), Err(WriteError::Invalid(_))));
}

macro_rules! relationships {
    ($($case:ident $kind:ident $number:literal,)*) => {$(
        #[test]
        fn $case() {
            assert_eq!(written(&relationship(RelationshipKind::$kind.0)), Ok(fields(&[3, $number], &[GUID, 2, 3, 4])));
        }
    )*};
}

relationships! {
    a_retention_link_has_its_fields RETENTION 0,
    an_execution_link_has_its_fields EXECUTION 1,
    a_data_link_has_its_fields DATA 2,
    a_label_link_has_its_fields LABEL 3,
}

#[test]
fn the_directory_has_its_headers_and_declarations() {
    let string = |text: &str| {
        let mut buffer = [0; 32];
        let length = Encoding::default().write_string(text, &mut buffer).unwrap();
        assert_eq!(buffer[..4], (text.len() as u32 + 1).to_le_bytes());
        buffer[..length].to_vec()
    };
    let first = ["declareLabel", "declare label", "ps", "guid,value"].map(string).concat();
    let start = [fields(&[1 << 26, 443], &[]), vec![4, 8, 4], fields(&[5, 0], &[]), first, fields(&[1], &[])].concat();
    let packet = write(Encoding::default(), None, Some(451)).unwrap();
    assert_eq!((packet.len(), start.len()), (451, 8 + 3 + 4 + 68 + 4));
    assert!(packet.starts_with(&[start, string("declareEntity")].concat()));
}

#[test]
fn an_entity_has_its_fields() {
    assert_eq!(written(&ENTITY), Ok(fields(&[1], &[GUID])));
}

#[test]
fn an_event_class_has_its_fields() {
    assert_eq!(written(&EVENT_CLASS), Ok(fields(&[2], &[GUID, 789])));
}

#[test]
fn an_event_has_its_fields_with_either_size_of_thread_id() {
    assert_eq!(written(&EVENT), Ok([fields(&[4], &[456_789]), fields(&[42], &[GUID])].concat()));
    let wide = Encoding { wide_thread_ids: true, ..Encoding::default() };
    assert_eq!(write(wide, Some(&EVENT), Some(28)), Ok(fields(&[4], &[456_789, 42, GUID])));
    assert!(matches!(written(&Message::Event { time_ns: 0, thread: 1 << 32, guid: 0 }), Err(WriteError::Invalid(_))));
}
