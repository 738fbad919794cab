//! The row that a slice becomes. rocprofv3 says where it ran in its arguments, and gputap in its track's name.

use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::HashSet;
use gputap_tables::{AnyRow, ApiCall, CallSite, Kernel, Marker, Text, Transfer, text};

use crate::common::api_calls::{API_FAMILIES, domain_of_function};
use crate::common::copies::copy_named;
use crate::reading::Recording;

/// With more call sites or threads, some get a second row.
const MAX_DESCRIBED: usize = 1 << 18;

pub(super) enum Argument {
    Number(i64),
    Text(Text),
}

pub(super) struct Slice {
    pub(super) name: Text,
    pub(super) category: Text,
    pub(super) arguments: Vec<(Text, Argument)>,
    pub(super) start_ns: i64,
    pub(super) end_ns: Option<i64>,
}

/// What a track's descriptor says of its slices.
#[derive(Clone, Copy, Default)]
pub(super) struct TrackName {
    tid: Option<i64>,
    device: Option<i32>,
    stream: Option<i64>,
    queue: Option<i64>,
}

impl TrackName {
    pub(super) fn learn(&mut self, name: Option<&str>, tid: Option<i64>) {
        self.tid = tid.or(self.tid);
        match Vec::from_iter(name.unwrap_or_default().split(' '))[..] {
            ["Thread", tid] => self.tid = tid.parse().ok(),
            ["GPU", device, "stream", stream] => {
                (self.device, self.stream) = (device.parse().ok(), stream.parse().ok())
            }
            ["GPU", device, "queue", queue] => (self.device, self.queue) = (device.parse().ok(), queue.parse().ok()),
            _ => {}
        }
    }
}

impl Slice {
    pub(super) fn bytes(&self) -> usize {
        let text = |(_, value): &(_, Argument)| if let Argument::Text(text) = value { text.len() } else { 0 };
        self.name.len() + size_of_val(&self.arguments[..]) + self.arguments.iter().map(text).sum::<usize>()
    }

    fn argument(&self, name: &str) -> Option<&Argument> {
        self.arguments.iter().find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| &it.1)
    }

    /// An agent is a number or a text such as `Agent-2`.
    fn number<T: TryFrom<i64>>(&self, name: &str) -> Option<T> {
        match self.argument(name)? {
            Argument::Number(number) => (*number).try_into().ok(),
            Argument::Text(text) => text.rsplit(['-', ' ']).next()?.parse::<i64>().ok()?.try_into().ok(),
        }
    }

    fn text(&self, name: &str) -> Option<Text> {
        if let Argument::Text(text) = self.argument(name)? { Some(text.clone()) } else { None }
    }

    fn call_site(&self) -> Option<CallSite> {
        let content = ["line", "function", "module", "operator", "phase", "shapes"].map(|name| self.text(name));
        content.iter().flatten().next()?;
        let call_site = foldhash::quality::FixedState::default().hash_one(&content) as i64;
        let [place, function, module, operator, phase, shapes] = content;
        let parted =
            place.as_deref().and_then(|it| it.rsplit_once(':')).and_then(|it| Some((it.0, it.1.parse().ok()?)));
        let (file, line) = parted.map_or((place.clone(), None), |(file, line)| (Some(file.into()), Some(line)));
        Some(CallSite { call_site, file, line, function, module, operator, phase, shapes, ..CallSite::default() })
    }

    fn row(&self, track: TrackName, call_site: Option<i64>) -> Option<AnyRow> {
        let (name, start_ns) = (self.name.clone(), self.start_ns);
        let duration_ns = self.end_ns.and_then(|end_ns| end_ns.checked_sub(start_ns));
        let duration_ns = duration_ns.filter(|&ns| ns >= 0 && self.argument("unfinished").is_none());
        let correlation_id = self.number("correlation_id").or(self.number("corr_id"));
        let (tid, stream) = (self.number("tid").or(track.tid), self.number("stream_id").or(track.stream));
        Some(match &*self.category {
            "kernel_dispatch" => AnyRow::from(Kernel {
                name,
                start_ns,
                duration_ns,
                correlation_id,
                tid,
                stream,
                call_site,
                dispatch_id: self.number("dispatch_id"),
                device: self.number("agent").or(track.device),
                queue: self.number("queue").or(track.queue),
                grid_threads_x: self.number("grid_threads_x"),
                grid_threads_y: self.number("grid_threads_y"),
                grid_threads_z: self.number("grid_threads_z"),
                block_x: self.number("block_x"),
                block_y: self.number("block_y"),
                block_z: self.number("block_z"),
                registers: self.number("VGPR_Count"),
                shared_bytes: self.number("LDS_Block_Size").or(self.number("group_segment_size")),
                scratch_bytes: self.number("Scratch_Size").or(self.number("private_segment_size")),
                ..Kernel::default()
            }),
            "memory_copy" => {
                let kind = copy_named(&name);
                let is_to_gpu = kind.direction.as_deref() == Some("host_to_device");
                let device = self.number(if is_to_gpu { "dst_agent" } else { "src_agent" }).or(track.device);
                let (bytes, queue) = (self.number("bytes").or(self.number("copy_bytes")), track.queue);
                Transfer { start_ns, duration_ns, correlation_id, tid, stream, call_site, device, bytes, queue, ..kind }
                    .into()
            }
            "marker_api" => {
                let kind = match &*name {
                    "roctxProfilerPause" | "gputap.pause" | "cuProfilerStop" => text!("pause"),
                    "roctxProfilerResume" | "gputap.resume" | "cuProfilerStart" => text!("resume"),
                    _ if duration_ns == Some(0) || name.starts_with("roctx") => text!("mark"),
                    _ if tid.is_none_or(|tid| tid == 0) => text!("span"),
                    _ => text!("range"),
                };
                Marker { name, start_ns, duration_ns, kind, tid: tid.filter(|&it| it != 0), ..Marker::default() }.into()
            }
            category if API_FAMILIES.iter().any(|family| family.key == category) => {
                let domain = domain_of_function(&name).unwrap_or_else(|| category.trim_end_matches("_api").into());
                ApiCall { name, start_ns, duration_ns, domain, correlation_id, tid, ..ApiCall::default() }.into()
            }
            _ => return None,
        })
    }
}

/// Adds each slice's row, and once each the rows of what slices share.
#[derive(Default)]
pub(super) struct Rows {
    call_sites: HashSet<(usize, i64)>,
    threads: HashSet<(i32, i32)>,
}

fn is_new<T: std::hash::Hash + Eq>(described: &mut HashSet<T>, key: T) -> bool {
    if described.len() == MAX_DESCRIBED {
        described.clear();
    }
    described.insert(key)
}

impl Rows {
    pub(super) fn is_new_thread(&mut self, pid: i32, tid: i32) -> bool {
        is_new(&mut self.threads, (pid, tid))
    }

    pub(super) fn add(
        &mut self,
        slice: &Slice,
        track: TrackName,
        process: usize,
        recording: &mut Recording,
    ) -> Result<()> {
        let site = slice.call_site().filter(|_| ["kernel_dispatch", "memory_copy"].contains(&&*slice.category));
        let Some(row) = slice.row(track, site.as_ref().map(|site| site.call_site)) else {
            recording.skip(&format!("`{}` slices", slice.category), 1);
            return Ok(());
        };
        if let Some(site) = site.filter(|site| is_new(&mut self.call_sites, (process, site.call_site))) {
            recording.add(process, site.into())?;
        }
        recording.add(process, row)
    }
}
