//! Arm NN: the codec, capture files, and the server.

mod captures;
mod decoder;
mod real_runtime;
mod server;
mod writers;

use std::fs::File;

use gputap::armnn::{DecodeError, Decoder, Encoding, Item, Message, RelationshipKind};

/// The socket's name is fixed, so one test at a time may have it.
fn turn() -> File {
    let lock = File::create(concat!(env!("CARGO_TARGET_TMPDIR"), "/armnn.lock")).unwrap();
    lock.lock().unwrap();
    lock
}

fn decode<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<Result<Item, DecodeError>> {
    let (mut decoder, mut items) = (Decoder::default(), Vec::new());
    pieces.into_iter().for_each(|piece| decoder.feed(piece, |item| items.push(item)));
    items.extend(decoder.finish().err().map(Err));
    items
}

/// Writes a stream as a runtime would.
struct Script {
    encoding: Encoding,
    bytes: Vec<u8>,
    messages: Vec<Message>,
    written: usize,
    last_guid: u64,
}

/// Any hash will do, since labels are known by their text.
fn guid_of(text: &str) -> u64 {
    text.bytes().fold(0, |hash: u64, byte| hash.wrapping_mul(131) ^ u64::from(byte)) | 1 << 63
}

impl Script {
    fn new(encoding: Encoding) -> Self {
        let mut script = Self { encoding, bytes: Vec::new(), messages: Vec::new(), written: 0, last_guid: 0 };
        script.words(&[0, 56, 0x4549_5434, 1 << 22, 4096, 77, 0, 0, 40, 52, 0, 0]).bytes.extend(b"Armnn 33.0\0\0app\0");
        // One category of one counter, 9, that counts twice.
        script.words(&[2 << 16, 92, 0, 24, 0, 24, 1 << 16, 24, 4, 1 << 16, 12, 56, 4, 9 << 16 | 9, 0, 0]);
        script.words(&if encoding.big_endian { [1 << 30, 0] } else { [0, 1 << 30] }).words(&[32, 40, 0]);
        script.words(&[4]).bytes.extend(b"ops\0");
        script.words(&[4]).bytes.extend(b"cat\0");
        let mut directory = [0; 451];
        encoding.write_directory(&mut directory).unwrap();
        script.bytes.extend(directory);
        "name type backendId child execution_of layer workload network inference workload_execution start_of_life end_of_life"
            .split(' ')
            .for_each(|word| _ = script.label(word));
        for word in ["start_of_life", "end_of_life"] {
            script.messages.push(Message::EventClass { guid: guid_of(word) + 1, name: guid_of(word) });
        }
        script.commit();
        script
    }

    fn words(&mut self, words: &[u32]) -> &mut Self {
        let spelt = |word: &u32| if self.encoding.big_endian { word.to_be_bytes() } else { word.to_le_bytes() };
        self.bytes.extend(words.iter().flat_map(spelt).collect::<Vec<_>>());
        self
    }

    /// Makes a packet of the messages since the last.
    fn commit(&mut self) {
        let (mut body, mut length) = ([0; 4096], 0);
        for message in &self.messages[std::mem::replace(&mut self.written, self.messages.len())..] {
            length += self.encoding.write_message(message, &mut body[length..]).unwrap();
        }
        self.bytes.extend(self.encoding.timeline_header(length).unwrap().iter().chain(&body[..length]));
    }

    fn label(&mut self, text: &str) -> u64 {
        self.messages.push(Message::Label { guid: guid_of(text), text: text.into() });
        guid_of(text)
    }

    fn link(&mut self, kind: RelationshipKind, head: u64, tail: u64, attribute: u64) {
        self.messages.push(Message::Relationship { kind, guid: 0, head, tail, attribute });
    }

    fn entity(&mut self, kind: &str, parents: &[(u64, &str)], label: Option<(&str, &str)>) -> u64 {
        self.last_guid += 1;
        let guid = self.last_guid;
        self.messages.push(Message::Entity { guid });
        self.link(RelationshipKind::LABEL, guid, guid_of(kind), guid_of("type"));
        if let Some((attribute, text)) = label {
            let text = self.label(text);
            self.link(RelationshipKind::LABEL, guid, text, guid_of(attribute));
        }
        parents.iter().for_each(|&(parent, word)| self.link(RelationshipKind::RETENTION, parent, guid, guid_of(word)));
        guid
    }

    fn event(&mut self, entity: u64, class: &str) {
        self.last_guid += 1;
        self.messages.push(Message::Event { time_ns: 1000 * self.last_guid, thread: 78, guid: self.last_guid });
        self.link(RelationshipKind::EXECUTION, entity, self.last_guid, guid_of(class) + 1);
    }

    /// A network of one layer.
    fn network(&mut self, name: &str) -> (u64, u64) {
        let network = self.entity("network", &[], None);
        (network, self.entity("layer", &[(network, "child")], Some(("name", name))))
    }

    /// Its workload is declared anew, as an input's is.
    fn infer(&mut self, (network, layer): (u64, u64)) {
        let workload = self.entity("workload", &[(layer, "child")], Some(("backendId", "CpuRef")));
        let inference = self.entity("inference", &[(network, "execution_of")], None);
        self.event(inference, "start_of_life");
        let execution = self.entity("workload_execution", &[(inference, "child"), (workload, "execution_of")], None);
        self.event(execution, "start_of_life");
        self.event(execution, "end_of_life");
        self.event(inference, "end_of_life");
        self.commit();
    }

    /// So many inferences of a network with one layer.
    fn of(encoding: Encoding, layer: &str, inferences: usize) -> Self {
        let mut script = Self::new(encoding);
        let network = script.network(layer);
        (0..inferences).for_each(|_| script.infer(network));
        script
    }
}
