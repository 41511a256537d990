//! Standard output, for people or as JSON, and the exit status.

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

/// How a command that ran to its end came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// All is well: exit status 0.
    Well,
    /// A warning, an error finding or a "no": exit status 1.
    Unwell,
}

impl Status {
    pub fn well_if(well: bool) -> Self {
        if well { Self::Well } else { Self::Unwell }
    }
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

    /// Writes users' text as [`printable`] shows it.
    pub fn text(&mut self, text: impl AsRef<OsStr>) -> &mut Self {
        match text.as_ref().as_encoded_bytes() {
            bytes if is_plain(bytes) => self.raw(bytes),
            _ => self.write(|out| write!(out, "{}", printable(&text))),
        }
    }

    /// Writes `value` in `style`, where colour is on.
    pub fn styled(&mut self, style: Style, value: impl Display) -> &mut Self {
        match self.colour {
            true => self.write(|out| write!(out, "{style}{value}{style:#}")),
            false => self.write(|out| write!(out, "{value}")),
        }
    }

    /// Writes a line. Users' text in it must have gone through [`printable`].
    pub fn line(&mut self, line: impl Display) {
        self.write(|out| writeln!(out, "{line}"));
    }

    pub fn json(&mut self, value: &impl Serialize) {
        self.write(|out| Ok(serde_json::to_writer_pretty(out, value)?));
        self.raw(b"\n");
    }

    /// Prints a finding for people.
    pub fn finding(&mut self, finding: &Finding) {
        let colour = match finding.severity() {
            Severity::Error => AnsiColor::Red,
            Severity::Warning => AnsiColor::Yellow,
            Severity::Info => AnsiColor::Cyan,
        };
        let label = format!("{}[{}]", finding.severity(), finding.code());
        self.styled(colour.on_default().bold(), label).raw(": ").text(finding.message()).raw("\n");
        for (number, line) in finding.fix().unwrap_or_default().lines().enumerate() {
            let label = if number == 0 { "fix:" } else { "" };
            self.line(format_args!("  {label:4} {}", printable(line)));
        }
    }

    /// Prints a report in the form asked for, with the line `all_well` if it is clean.
    pub fn report(&mut self, report: &Report, all_well: &str) -> Status {
        if self.json {
            self.json(report);
        } else {
            report.findings().iter().for_each(|finding| self.finding(finding));
            for what in report.unchecked() {
                self.line(format_args!("not checked: {}", printable(what)));
            }
            if report.is_clean() {
                self.line(all_well);
            }
        }
        Status::well_if(report.is_clean())
    }

    /// Flushes, reports any error, and gives the exit status. A closed pipe is no error.
    pub fn finish(mut self, result: anyhow::Result<Status>) -> ExitCode {
        self.write(|out| out.flush());
        let result = match self.failure {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                result.and(Err(anyhow::Error::new(error).context("cannot write the output")))
            }
            _ => result,
        };
        match result {
            Ok(Status::Well) => ExitCode::SUCCESS,
            Ok(Status::Unwell) => ExitCode::from(1),
            Err(error) => {
                for line in error_message(&error).lines() {
                    let _ = writeln!(io::stderr(), "{}", printable(line));
                }
                ExitCode::from(2)
            }
        }
    }
}

/// The error and its causes. A library's message already has the text of its source.
fn error_message(error: &anyhow::Error) -> String {
    let mut message = String::from("nodekit");
    for cause in error.chain().map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}
