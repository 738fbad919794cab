//! What a report shows, whether as text or as HTML. Its strings are raw: each form makes them harmless in its own way.

mod flame;
mod html;
mod text;

pub(crate) use flame::Flame;

/// A titled list of sections.
pub struct Page {
    title: String,
    about: String,
    sections: Vec<(&'static str, Vec<Block>)>,
}

pub(crate) enum Block {
    Text(String),
    Hint(String),
    Warning(String),
    Finding {
        title: String,
        evidence: String,
        advice: String,
    },
    Figures(Vec<(&'static str, String)>),
    /// The last column is words, and the others are short.
    Table(Vec<&'static str>, Vec<Line>),
    Chart(Chart),
    /// Only the HTML shows it.
    Flame(Flame),
}

#[derive(Default)]
pub(crate) struct Line {
    pub(crate) cells: Vec<String>,
    /// Shares of the full width. Several stand for the columns after the first.
    pub(crate) bar: Vec<f64>,
    pub(crate) command: Option<String>,
    /// The line of source that the row is about.
    pub(crate) source: Option<String>,
    /// What the last cell is short for.
    pub(crate) full_name: Option<String>,
}

/// Step time over a run.
pub(crate) struct Chart {
    pub(crate) points: Vec<Point>,
    pub(crate) median_ns: f64,
}

pub(crate) struct Point {
    pub(crate) at_ns: f64,
    /// The first and the last.
    pub(crate) steps: [String; 2],
    /// The least, the mean and the most.
    pub(crate) times_ns: [f64; 3],
}

impl Page {
    pub(crate) fn new(title: String, about: String) -> Self {
        Self { title, about, sections: Vec::new() }
    }

    /// A section with nothing in it is left out.
    pub(crate) fn add(&mut self, title: &'static str, blocks: impl IntoIterator<Item = Block>) {
        self.sections.extend(Some((title, Vec::from_iter(blocks))).filter(|section| !section.1.is_empty()));
    }
}

impl Block {
    /// `None` with no lines.
    pub(crate) fn table<const N: usize>(head: [&'static str; N], lines: impl Iterator<Item = Line>) -> Option<Self> {
        Some(Vec::from_iter(lines)).filter(|lines| !lines.is_empty()).map(|lines| Self::Table(head.into(), lines))
    }
}

impl Line {
    pub(crate) fn of<const N: usize>(cells: [String; N]) -> Self {
        Self { cells: cells.into(), ..Self::default() }
    }
}

impl Chart {
    /// The top of its axis. One very slow step must not flatten the rest.
    fn top_ns(&self) -> f64 {
        let most_ns = self.points.iter().map(|point| point.times_ns[2]).fold(1.0, f64::max);
        (1.1 * most_ns).min(4.0 * self.median_ns.max(1.0))
    }

    /// What its ends are called.
    fn ends(&self) -> [String; 2] {
        let end =
            |point: Option<&Point>, side: usize| point.map_or(String::new(), |it| format!("step {}", it.steps[side]));
        [end(self.points.first(), 0), end(self.points.last(), 1)]
    }
}

/// A kernel's name, less the return type that all have.
pub(crate) fn short_name(name: &str) -> &str {
    name.strip_prefix("void ").unwrap_or(name)
}
