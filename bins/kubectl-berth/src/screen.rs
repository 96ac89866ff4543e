//! Terminal output. Everything that is printed passes through here, so that text from an object cannot send escape
//! sequences to the terminal.

use std::io::{IsTerminal, Write};

use anyhow::Result;

const BAR_WIDTH: i128 = 20;

/// The error when the reader of standard output has closed it, as `head` does. The plugin then exits with success.
#[derive(Debug)]
pub(crate) struct PipeClosed;

impl std::fmt::Display for PipeClosed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the pipe is closed")
    }
}

impl std::error::Error for PipeClosed {}

/// Whether this is a control character, or one that reorders or breaks a line.
fn needs_escaping(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Makes `text` one safe line, by writing the characters that [`needs_escaping`] finds as Rust escapes.
pub(crate) fn escape_line(text: &str) -> String {
    text.chars().map(|it| if needs_escaping(it) { it.escape_default().to_string() } else { it.into() }).collect()
}

/// Prints text with its line breaks and tabs. Other unsafe characters become `\uXXXX`, which keeps the meaning of a JSON or YAML
/// string.
pub(crate) fn print(text: &str) -> Result<()> {
    let escaped = |it: char| {
        if needs_escaping(it) && !matches!(it, '\n' | '\t') { format!("\\u{:04x}", u32::from(it)) } else { it.into() }
    };
    write(&text.chars().map(escaped).collect::<String>())
}

/// Prints a line and ignores any error, for a command that must finish even if its output is closed.
pub(crate) fn print_line(line: &str) {
    let _ = write(&(escape_line(line) + "\n"));
}

/// Prints a line on standard error.
pub(crate) fn eprint_line(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", escape_line(line));
}

fn write(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Err(PipeClosed.into()),
        other => Ok(other?),
    }
}

/// The colour or weight of text. Each discriminant is its ANSI code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Plain = 0,
    Bold = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Warning = 33,
}

/// A line of output or a table's cell, whose text is already escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Line {
    spans: Vec<(Style, String)>,
    /// Whether it is aligned to the right as a table's cell, as numbers are.
    is_right_aligned: bool,
    /// Whether it is a table's heading, or the row of them.
    is_heading: bool,
}

impl<T: AsRef<str>> From<T> for Line {
    fn from(text: T) -> Self {
        Style::Plain.of(text)
    }
}

impl Style {
    pub(crate) fn of(self, text: impl AsRef<str>) -> Line {
        Line { spans: vec![(self, escape_line(text.as_ref()))], ..Line::default() }
    }
}

impl Line {
    pub(crate) fn right_aligned(text: impl AsRef<str>) -> Self {
        Self { is_right_aligned: true, ..text.into() }
    }

    pub(crate) fn and(mut self, rest: impl Into<Self>) -> Self {
        let rest = rest.into();
        self.is_heading |= rest.is_heading;
        self.spans.extend(rest.spans);
        self
    }

    fn width(&self) -> usize {
        self.spans.iter().map(|(_, text)| text.chars().count()).sum()
    }
}

/// The lines of a command's text output.
#[derive(Default)]
pub(crate) struct Page(Vec<Line>);

impl Page {
    pub(crate) fn push(&mut self, line: impl Into<Line>) {
        self.0.push(line.into());
    }

    pub(crate) fn table(&mut self, rows: Vec<Vec<Line>>) {
        self.table_within(&mut Vec::new(), rows);
    }

    /// Adds a table whose columns have at least these `widths`, and widens those as needed. `get --watch` keeps them,
    /// so that later rows line up with earlier ones.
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

    pub(crate) fn without_headings(mut self) -> Self {
        self.0.retain(|line| !line.is_heading);
        self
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
    names.iter().map(|name| Line { is_heading: true, ..Style::Bold.of(name) }).collect()
}

/// A bar chart of `parts`. Each gets its share of the width, and at least one cell unless it is zero.
pub(crate) fn bar(parts: &[(i128, &str, Style)]) -> Line {
    let total = parts.iter().map(|(amount, ..)| amount).sum::<i128>();
    let (mut line, mut sum, mut drawn) = (Line::default(), 0, 0);
    for (index, (amount, cell, style)) in parts.iter().enumerate().filter(|(_, (amount, ..))| *amount > 0) {
        sum += amount;
        let later = parts[index + 1..].iter().map(|(amount, ..)| i128::from(*amount > 0)).sum::<i128>();
        let end = ((sum * BAR_WIDTH + total / 2) / total).clamp(drawn + 1, BAR_WIDTH - later);
        line = line.and(style.of(cell.repeat(usize::try_from(end - drawn).unwrap_or(0))));
        drawn = end;
    }
    line
}

/// A short form of a duration, such as `45s`, `12m`, `3h20m` or `9d`.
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

/// A time that is still to come, such as `in 3h20m`, or `now` if it has come.
pub(crate) fn from_now(time: jiff::Timestamp, now: jiff::Timestamp) -> String {
    if time <= now { "now".into() } else { format!("in {}", format_duration(time.duration_since(now))) }
}
