//! Standard output, as text or JSON, and the exit status.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use nodekit_types::shared::is_plain;
use nodekit_types::text::printable;
use nodekit_types::{Finding, Report, Severity};
use serde::Serialize;

/// The exit status of a command that did not fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// No problem was found.
    Success = 0,
    /// A warning or an error was found, or the answer is "no".
    Problem = 1,
}

impl Status {
    pub fn success_if(condition: bool) -> Self {
        if condition { Self::Success } else { Self::Problem }
    }
}

fn write_finding(to: &mut impl Write, finding: &Finding, colour: bool) -> io::Result<()> {
    let (severity, code, message) = (finding.severity(), finding.code(), finding.message());
    let hue = match severity {
        Severity::Error => AnsiColor::Red,
        Severity::Warning => AnsiColor::Yellow,
        Severity::Info => AnsiColor::Cyan,
    };
    let style = if colour { hue.on_default().bold() } else { Style::new() };
    writeln!(to, "{style}{severity}[{code}]{style:#}: {}", printable(message))?;
    for (number, line) in finding.fix().unwrap_or_default().lines().enumerate() {
        let label = if number == 0 { "fix:" } else { "" };
        writeln!(to, "  {label:4} {}", printable(line))?;
    }
    Ok(())
}

/// Writes a report's findings, and then what was not checked, as text.
pub fn write_report(to: &mut impl Write, report: &Report, colour: bool) -> io::Result<()> {
    for finding in report.findings() {
        write_finding(to, finding, colour)?;
    }
    for what in report.unchecked() {
        writeln!(to, "not checked: {}", printable(what))?;
    }
    Ok(())
}

type Stdout = BufWriter<StdoutLock<'static>>;

/// Buffered standard output. A write that fails is reported once, by [`Output::finish`].
pub struct Output {
    stdout: Stdout,
    json: bool,
    colour: bool,
    failure: Option<io::Error>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        let colour = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
        let stdout = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        Self { stdout, json, colour, failure: None }
    }

    /// Whether `--json` was given.
    pub fn is_json(&self) -> bool {
        self.json
    }

    #[inline]
    fn write(&mut self, write: impl FnOnce(&mut Stdout) -> io::Result<()>) -> &mut Self {
        if self.failure.is_none()
            && let Err(error) = write(&mut self.stdout)
        {
            self.failure = Some(error);
        }
        self
    }

    /// Writes bytes as they are.
    pub fn raw(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.write(|out| out.write_all(bytes.as_ref()))
    }

    /// Writes untrusted text, escaped as by [`printable`].
    pub fn text(&mut self, text: impl AsRef<OsStr>) -> &mut Self {
        match text.as_ref().as_encoded_bytes() {
            bytes if is_plain(bytes) => self.raw(bytes),
            _ => self.write(|out| write!(out, "{}", printable(&text))),
        }
    }

    /// Writes `value` in `style`, if colour is on.
    pub fn styled(&mut self, style: Style, value: impl Display) -> &mut Self {
        match self.colour {
            true => self.write(|out| write!(out, "{style}{value}{style:#}")),
            false => self.write(|out| write!(out, "{value}")),
        }
    }

    /// Writes a line. Untrusted text in it must have been escaped with [`printable`].
    pub fn line(&mut self, line: impl Display) {
        self.write(|out| writeln!(out, "{line}"));
    }

    fn json(&mut self, value: &impl Serialize) {
        self.write(|out| Ok(serde_json::to_writer_pretty(out, value)?));
        self.raw(b"\n");
    }

    /// Prints `value` if `--json` was given, and otherwise calls `print_text`.
    pub fn json_or(&mut self, value: &impl Serialize, print_text: impl FnOnce(&mut Self)) {
        if self.json { self.json(value) } else { print_text(self) }
    }

    /// Prints a finding as text.
    pub fn finding(&mut self, finding: &Finding) {
        let colour = self.colour;
        self.write(|out| write_finding(out, finding, colour));
    }

    /// Prints a report as JSON or text. The text of a clean report ends with the line `if_clean`.
    pub fn report(&mut self, report: &Report, if_clean: &str) -> Status {
        self.json_or(report, |out| {
            let colour = out.colour;
            out.write(|out| write_report(out, report, colour));
            if report.is_clean() {
                out.line(if_clean);
            }
        });
        Status::success_if(report.is_clean())
    }

    /// Flushes, reports any error, and returns the exit status. A closed pipe is not an error.
    pub fn finish(mut self, result: anyhow::Result<Status>) -> ExitCode {
        self.write(|out| out.flush());
        let result = match self.failure {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                result.and(Err(anyhow::Error::new(error).context("cannot write the output")))
            }
            _ => result,
        };
        match result {
            Ok(status) => ExitCode::from(status as u8),
            Err(error) => {
                for line in error_message(&error).lines() {
                    let _ = writeln!(io::stderr(), "{}", printable(line));
                }
                ExitCode::from(2)
            }
        }
    }
}

/// Joins the error and its causes, but skips a cause that the message already includes.
pub fn with_causes(error: &anyhow::Error) -> String {
    let mut message = error.to_string();
    for cause in error.chain().map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}

fn error_message(error: &anyhow::Error) -> String {
    format!("nodekit: {}", with_causes(error))
}
