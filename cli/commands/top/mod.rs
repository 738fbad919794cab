//! `gputap top`.

mod view;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use gputap_host::control::Capture;
use ratatui::DefaultTerminal;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::Rect;

use crate::messages;
use view::Seen;

const REFRESH: Duration = Duration::from_secs(1);
const PLAIN_WIDTH: u16 = 120;

/// Each on a thread of its own, since one that is stopped does not answer.
fn look() -> Result<Vec<Seen>> {
    let ask = |capture: &Capture| Seen {
        pid: capture.pid,
        status: capture.status().ok().and_then(|text| serde_json::from_str(&text).ok()),
    };
    let captures = Capture::all()?;
    Ok(std::thread::scope(|scope| {
        let asked: Vec<_> = captures.iter().map(|capture| scope.spawn(move || ask(capture))).collect();
        asked.into_iter().filter_map(|thread| thread.join().ok()).collect()
    }))
}

fn follow(terminal: &mut DefaultTerminal) -> Result<()> {
    let mut chosen = 0;
    loop {
        let all = look()?;
        chosen = all.len().saturating_sub(1).min(chosen);
        terminal.draw(|frame| view::screen(&all, chosen, frame.area(), frame.buffer_mut()))?;
        if event::poll(REFRESH)?
            && let Event::Key(key) = event::read()?
        {
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                KeyCode::Up | KeyCode::Char('k') => chosen = chosen.saturating_sub(1),
                KeyCode::Down | KeyCode::Char('j') => chosen += 1,
                _ => {}
            }
        }
    }
}

/// What a part of the screen shows, without its empty lines.
fn plain(height: u16, draw: impl FnOnce(Rect, &mut Buffer)) -> Vec<String> {
    let mut buffer = Buffer::empty(Rect::new(0, 0, PLAIN_WIDTH, height));
    draw(buffer.area, &mut buffer);
    let lines =
        buffer.content.chunks(PLAIN_WIDTH.into()).map(|cells| String::from_iter(cells.iter().map(|it| it.symbol())));
    lines.map(|line| line.trim_end().to_owned()).filter(|line| !line.is_empty()).collect()
}

pub(crate) fn top(once: bool) -> Result<ExitCode> {
    if once || !io::stdout().is_terminal() {
        let all = look()?;
        let mut lines = plain(all.len() as u16 + 1, |area, buffer| view::list(&all, None, area, buffer));
        for seen in &all {
            lines.push(String::new());
            lines.extend(plain(40, |area, buffer| view::details(seen, area, buffer)));
        }
        messages::show(io::stdout(), &lines);
    } else {
        let outcome = follow(&mut ratatui::try_init()?);
        ratatui::try_restore()?;
        outcome?;
    }
    Ok(ExitCode::SUCCESS)
}
