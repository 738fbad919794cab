//! gputap's TOML config: its model, its validation and its errors.
//!
//! Stages and sinks each validate their own table, through [`Options::parse`], so that an error in a user's own
//! sink names the file and the line like any other.
#![forbid(unsafe_code)]

mod capture;
mod error;
mod hardware;
mod options;
mod units;

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

pub use capture::{Capture, PauseCalls, SERVING_STEP_MARKER, Trace};
pub use error::{Error, nearest, ranked};
pub use hardware::{CounterName, Iterations, LightPattern, MAX_COUNTERS, PcMethod, PcUnit, Preset, TraceCounter};
pub use options::Options;
pub use units::{Budget, Bytes, CollectionPeriod, JobId, Length, Pattern, Period, Secrets};

/// A config is a page of text. The limit refuses a trace or a device that was named by mistake.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A whole config.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// The id that joins the runs of one job.
    pub job: Option<JobId>,
    /// What is recorded.
    pub capture: Capture,
    /// The `[[stage]]` tables, in order.
    pub stages: Vec<Component>,
    /// The `[[sink]]` tables.
    pub sinks: Vec<Component>,
}

/// A stage or a sink, not yet built.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Component {
    /// The value of the `type` key.
    pub kind: String,
    /// All other keys.
    pub options: Options,
    /// For a sink, the `[[sink.stage]]` tables.
    pub stages: Vec<Component>,
}

impl Component {
    /// A component with no options, for a sink or stage that a flag asks for.
    pub fn new(kind: &str) -> Self {
        Self { kind: kind.to_owned(), options: Options::default(), stages: Vec::new() }
    }

    /// Takes an array of tables that each have a `type` out of `parent`. `name` is the array's full name.
    fn take_all(parent: &mut Options, name: &str) -> Result<Vec<Self>, Error> {
        #[derive(Deserialize)]
        struct Typed {
            r#type: String,
        }
        let component = |mut options: Options| {
            let kind = options.parse::<Typed>()?.r#type;
            options.remove_type();
            Ok(Self { kind, options, stages: Vec::new() })
        };
        parent.take_tables(name)?.into_iter().map(component).collect()
    }
}

impl Config {
    /// Reads and validates a file.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(|error| Error::in_file(&name, error))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::in_file(&name, "a config may be at most 1 MiB"));
        }
        let text =
            String::from_utf8(bytes).map_err(|error| Error::in_file(&name, format!("save it as UTF-8: {error}")))?;
        Self::parse(&name, &text)
    }

    /// Parses and validates the text of a config. `name` stands for the file in errors.
    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Top {
            job: Option<JobId>,
            #[serde(default)]
            capture: Capture,
            #[serde(rename = "stage")]
            _stages: Option<IgnoredAny>,
            #[serde(rename = "sink")]
            _sinks: Option<IgnoredAny>,
        }
        let mut options = Options::from_text(name, text)?;
        let Top { job, capture, .. } = options.parse()?;
        let (stages, mut sinks) =
            (Component::take_all(&mut options, "stage")?, Component::take_all(&mut options, "sink")?);
        for sink in &mut sinks {
            sink.stages = Component::take_all(&mut sink.options, "sink.stage")?;
        }
        Ok(Self { job, capture, stages, sinks })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        Config::parse("a.toml", text).unwrap_err().to_string()
    }

    #[test]
    fn a_misspelt_key_or_word_gets_its_line_and_the_nearest_one() {
        assert_eq!(refusal("[capture]\n\ntraec = []"), "a.toml:3: unknown key `traec`; did you mean `trace`?");
        assert_eq!(refusal("[[sinks]]"), "a.toml:1: unknown key `sinks`; did you mean `sink`?");
        let word = refusal("[capture]\ntrace = [\n'copy',\n'Kernels']");
        assert_eq!(word, "a.toml:4: trace: unknown value `Kernels`; did you mean `kernel`?");
        assert!(refusal("zzz = 1").ends_with("expected one of `job`, `capture`, `stage`, `sink`"));
    }

    #[test]
    fn a_bad_value_gets_its_line_its_key_and_the_cause() {
        for (line, cause) in [
            ("step_marker = '('", "step_marker: not a valid pattern"),
            ("flush_every = 5", "flush_every: invalid type: integer `5`, expected a string"),
            ("flush_every = 'soon'", "flush_every: `soon` is not a time"),
            ("flush_every = '0s'", "flush_every: `0s` is not between"),
            ("ring_size = '1 TB'", "ring_size: must be between"),
            ("lossless = 'yes'", "lossless: invalid type"),
            ("trace = []", "trace: name at least one"),
            ("lossless = ", ""),
        ] {
            let message = refusal(&format!("[capture]\n{line}\n"));
            assert!(message.starts_with(&format!("a.toml:2: {cause}")), "{message}");
        }
    }

    #[test]
    fn a_sink_needs_a_type_and_double_brackets() {
        assert_eq!(refusal("\n[[sink]]\nurl = 'x'"), "a.toml:2: missing key `type`");
        assert_eq!(refusal("[sink]\ntype = 'file'"), "a.toml:1: write each `sink` as a table under `[[sink]]`");
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let clean = "job = 'a'\n[capture]\ntrace = ['api']\n[[sink]]\ntype = 'file'\n";
        let config = Config::parse("a", &format!("\u{feff}{}", clean.replace('\n', "\r\n"))).unwrap();
        assert_eq!(config.capture.trace, [Trace::Api]);
        assert_eq!((config.job.unwrap().as_str(), config.sinks[0].kind.as_str()), ("a", "file"));
    }

    #[test]
    fn an_endless_file_is_refused() {
        assert_eq!(
            Config::read(Path::new("/dev/zero")).unwrap_err().to_string(),
            "/dev/zero: a config may be at most 1 MiB"
        );
    }
}
