//! Thread traces: saved as they come, and decoded one dispatch at a time on another thread.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{DirEntry, File};
use std::io::{self, Seek};
use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gputap_config::Capture;
use gputap_formats::thread_trace::{self, StreamName};
use gputap_ring::Attachment;
use gputap_tables::{AnyRow, Origin, Text, ThreadTrace};
use rustix::process::Pid;

use crate::decoder_process::DecoderProcess;

/// A dispatch's streams come together. When none has come for this long, it has them all.
const COMPLETE_AFTER: Duration = Duration::from_secs(1);
/// With more dispatches waiting for the decoder, further ones are only saved.
const MAX_QUEUED: usize = 1024;

/// A row, or why some are missing.
pub(super) type Outcome = (Origin, Result<AnyRow, String>);

/// A dispatch's raw files, each with its row.
struct Dispatch {
    origin: Origin,
    streams: Vec<(PathBuf, ThreadTrace)>,
    last_stream_came: Instant,
}

struct TracedProcess {
    /// What the names of its files start with.
    stem: String,
    origin: Origin,
}

pub(super) struct ThreadTraces {
    folder: PathBuf,
    own: Origin,
    processes: HashMap<Pid, TracedProcess>,
    /// By pid, agent and dispatch.
    open: BTreeMap<(i32, u64, u64), Dispatch>,
    to_decoder: SyncSender<Dispatch>,
    outcomes: SyncSender<Outcome>,
}

/// Sends the rows of a dispatch's files, and then those of the folder that it was decoded into.
fn report(dispatch: Dispatch, decoded: Result<PathBuf>, outcomes: &SyncSender<Outcome>) -> Result<()> {
    let send = |outcome| outcomes.send((dispatch.origin.clone(), outcome)).ok().context("gputap is ending");
    let folder = decoded.as_ref().ok().and_then(|folder| Some(Text::from(folder.file_name()?.to_string_lossy())));
    for (_, row) in &dispatch.streams {
        send(Ok(ThreadTrace { folder: folder.clone(), ..row.clone() }.into()))?;
    }
    let read = decoded.and_then(|folder| thread_trace::read(&folder, &mut |row| send(Ok(row))));
    read.or_else(|cause| send(Err(format!("thread traces are saved, but not decoded: {cause:#}"))))
}

impl ThreadTraces {
    pub(super) fn start(capture: &Capture, own: &Origin, outcomes: SyncSender<Outcome>) -> Result<Self> {
        let folder = capture.att_folder.clone().context("thread traces need a folder")?;
        std::fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let counters = capture.att_counters.iter().map(|counter| counter.name.0.clone()).collect();
        let decoder =
            DecoderProcess { folder: folder.clone(), library_path: capture.att_library_path.clone(), counters };
        let (to_decoder, dispatches) = mpsc::sync_channel::<Dispatch>(MAX_QUEUED);
        let decoded_rows = outcomes.clone();
        let decode = move |dispatch: Dispatch| {
            let paths: Vec<_> = dispatch.streams.iter().map(|stream| stream.0.clone()).collect();
            report(dispatch, decoder.decode(&paths), &decoded_rows)
        };
        std::thread::Builder::new()
            .name("thread traces".into())
            .spawn(move || dispatches.into_iter().try_for_each(decode))?;
        Ok(Self { folder, own: own.clone(), processes: HashMap::new(), open: BTreeMap::new(), to_decoder, outcomes })
    }

    /// A process's files are named by its pid, and by the run too if an earlier process has left files of that pid.
    fn process(&mut self, pid: Pid) -> &mut TracedProcess {
        self.processes.entry(pid).or_insert_with(|| {
            let files = self.folder.read_dir().into_iter().flatten().flatten();
            let stem_of = |file: DirEntry| Some(file.file_name().to_str()?.split_once('_')?.0.to_owned());
            let taken: HashSet<_> = files.filter_map(stem_of).collect();
            let later = (1..).map(|number| format!("{pid}-{}.{number}", self.own.run));
            let stem =
                [pid.to_string()].into_iter().chain(later).find(|stem| !taken.contains(stem)).unwrap_or_default();
            TracedProcess { stem, origin: Origin { pid: pid.as_raw_pid().into(), ..self.own.clone() } }
        })
    }

    pub(super) fn begin_process(&mut self, pid: Pid, origin: Origin) {
        self.process(pid).origin = origin;
    }

    pub(super) fn end_process(&mut self, pid: Pid) {
        self.decode(|sender, _| sender == pid.as_raw_pid());
        self.processes.remove(&pid);
    }

    pub(super) fn save(&mut self, pid: Pid, attachment: Attachment, mut bytes: &File) -> io::Result<()> {
        let TracedProcess { stem, origin } = self.process(pid);
        let (stem, origin) = (stem.clone(), origin.clone());
        let name = match attachment {
            Attachment::Stream { agent, engine, dispatch, .. } => {
                StreamName { stem, agent, engine, dispatch }.to_string()
            }
            Attachment::TracedCode { id, gfx, .. } => thread_trace::code_object_name(&stem, gfx, id),
            Attachment::Code(_) => return Ok(()),
        };
        let path = self.folder.join(&name);
        bytes.rewind()?;
        io::copy(&mut bytes, &mut File::create(&path)?)?;
        if let Attachment::TracedCode { place, .. } = attachment {
            thread_trace::save_load_address(&path, place)?;
        } else if let Attachment::Stream { agent, device, engine, dispatch } = attachment {
            let (dispatch_id, device, shader_engine) = (dispatch as i64, Some(device as i32), engine as i32);
            let fresh = Dispatch { origin, streams: Vec::new(), last_stream_came: Instant::now() };
            let open = self.open.entry((pid.as_raw_pid(), agent, dispatch)).or_insert(fresh);
            open.streams
                .push((path, ThreadTrace { name: name.into(), dispatch_id, device, shader_engine, folder: None }));
            open.last_stream_came = Instant::now();
        }
        Ok(())
    }

    /// Queues the chosen dispatches, given their pid and the time since their last stream.
    fn decode(&mut self, is_chosen: impl Fn(i32, Duration) -> bool) {
        for (_, dispatch) in self.open.extract_if(.., |key, open| is_chosen(key.0, open.last_stream_came.elapsed())) {
            if let Err(TrySendError::Full(dispatch)) = self.to_decoder.try_send(dispatch) {
                let cause = anyhow::anyhow!("the decoder cannot keep up. `gputap convert` decodes them afterwards");
                // It fails only once the source has gone.
                let _ = report(dispatch, Err(cause), &self.outcomes);
            }
        }
    }

    pub(super) fn decode_complete(&mut self) {
        self.decode(|_, quiet| quiet >= COMPLETE_AFTER);
    }

    pub(super) fn finish(mut self) {
        self.decode(|_, _| true);
    }
}
