//! All that is printed passes through here, so that no text of a user's can steer the terminal.

use std::io::{IsTerminal, Write};

use anyhow::Result;

/// Whoever read the output has had enough.
#[derive(Debug)]
pub(crate) struct PipeClosed;

impl std::fmt::Display for PipeClosed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the pipe is closed")
    }
}

impl std::error::Error for PipeClosed {}

/// Control characters, and those that reorder or break a line.
fn needs_escaping(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, in which such characters are spelt out.
pub(crate) fn escape_line(text: &str) -> String {
    text.chars().map(|it| if needs_escaping(it) { it.escape_default().to_string() } else { it.into() }).collect()
}

/// Prints text that keeps its line breaks. Inside a string of JSON or YAML, the escapes mean what they stand for.
pub(crate) fn print(text: &str) -> Result<()> {
    let escaped =
        |it: char| if needs_escaping(it) && it != '\n' { format!("\\u{:04x}", u32::from(it)) } else { it.into() };
    write(&text.chars().map(escaped).collect::<String>())
}

/// For a command that must go on whether or not anyone reads along.
pub(crate) fn print_line(line: &str) {
    let _ = write(&(escape_line(line) + "\n"));
}

/// On standard error.
pub(crate) fn eprint_line(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", escape_line(line));
}

fn write(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Err(PipeClosed.into()),
        other => Ok(other?),
    }
}

/// The number is its ANSI code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Plain = 0,
    Bold = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Warning = 33,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Line {
    spans: Vec<(Style, String)>,
    /// As a table's cell, it keeps to the right.
    is_right_aligned: bool,
}

impl<T: AsRef<str>> From<T> for Line {
    fn from(text: T) -> Self {
        Style::Plain.of(text)
    }
}

impl Style {
    pub(crate) fn of(self, text: impl AsRef<str>) -> Line {
        Line { spans: vec![(self, escape_line(text.as_ref()))], is_right_aligned: false }
    }
}

impl Line {
    pub(crate) fn right_aligned(text: impl AsRef<str>) -> Self {
        Self { is_right_aligned: true, ..text.into() }
    }

    pub(crate) fn and(mut self, rest: impl Into<Self>) -> Self {
        self.spans.extend(rest.into().spans);
        self
    }

    fn width(&self) -> usize {
        self.spans.iter().map(|(_, text)| text.chars().count()).sum()
    }
}

#[derive(Default)]
pub(crate) struct Page(Vec<Line>);

impl Page {
    pub(crate) fn push(&mut self, line: impl Into<Line>) {
        self.0.push(line.into());
    }

    pub(crate) fn table(&mut self, rows: Vec<Vec<Line>>) {
        self.table_within(&mut Vec::new(), rows);
    }

    /// `widths` only grow, so that later rows line up with earlier ones where they can.
    pub(crate) fn table_within(&mut self, widths: &mut Vec<usize>, rows: Vec<Vec<Line>>) {
        for row in &rows {
            widths.resize(widths.len().max(row.len()), 0);
            widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width().max(*width));
        }
        for row in rows {
            let padded = |(cell, width): (Line, &usize)| {
                let gap = " ".repeat(width - cell.width());
                if cell.is_right_aligned { Line::from(gap).and(cell) } else { cell.and(gap) }
            };
            let cells = row.into_iter().zip(widths.iter()).map(padded);
            self.push(cells.reduce(|line, cell| line.and("  ").and(cell)).unwrap_or_default());
        }
    }

    pub(crate) fn render(&self, has_colour: bool) -> String {
        let span = |(style, text): &(Style, String)| match has_colour && *style != Style::Plain && !text.is_empty() {
            true => format!("\x1b[{}m{text}\x1b[0m", *style as u8),
            false => text.clone(),
        };
        self.0.iter().map(|line| line.spans.iter().map(span).collect::<String>().trim_end().to_owned() + "\n").collect()
    }

    pub(crate) fn show(&self) -> Result<()> {
        let is_unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        write(&self.render(std::io::stdout().is_terminal() && !is_unwanted))
    }
}

pub(crate) fn headings(names: &[&str]) -> Vec<Line> {
    names.iter().map(|name| Style::Bold.of(name)).collect()
}

/// As in `45s`, `12m`, `3h20m` or `9d`.
pub(crate) fn format_duration(duration: jiff::SignedDuration) -> String {
    let seconds = duration.as_secs().max(0);
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match seconds {
        ..120 => format!("{seconds}s"),
        _ if hours < 2 => format!("{minutes}m"),
        _ if hours < 8 && minutes % 60 > 0 => format!("{hours}h{}m", minutes % 60),
        _ if hours < 48 => format!("{hours}h"),
        _ => format!("{}d", hours / 24),
    }
}
