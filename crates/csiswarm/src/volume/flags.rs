//! Parses the arguments of `docker volume create`.

use csipath::AccessType;
use nodekit_types::{Finding, Report, Severity};

use super::options::ClusterOption;
use super::{Volume, VolumeBuilder};
use crate::error::invalid_volume;
use crate::text::escape;
use crate::usage::{BLOCK_FIX, BLOCK_PROBLEM};
use crate::{Error, Result};

/// Splits `--flag=value`, `-f=value` or `-fvalue` into the flag and the value, if there is one.
fn split_flag(argument: &str) -> (&str, Option<&str>) {
    if argument.starts_with("--") {
        return argument
            .split_once('=')
            .map_or((argument, None), |(flag, value)| (flag, Some(value)));
    }
    let end = argument.char_indices().nth(2).map_or(argument.len(), |(end, _)| end);
    let (flag, rest) = argument.split_at(end);
    let value = rest.strip_prefix('=').filter(|value| !value.is_empty()).unwrap_or(rest);
    (flag, Some(value).filter(|value| !value.is_empty()))
}

fn split_pair(text: &str) -> (&str, &str) {
    text.split_once('=').unwrap_or((text, ""))
}

pub(super) fn is_label_key(key: &str) -> bool {
    !key.is_empty() && !key.contains([' ', '\t', '='])
}

impl Volume {
    /// Parses the arguments of `docker volume create`. They may start with the command itself.
    ///
    /// The report has the findings of [`check`](Self::check), and a note if the volume is a block
    /// volume, as it is when `--type` is missing.
    ///
    /// # Errors
    ///
    /// Fails with `InvalidInput` if a flag is unknown or has no valid value, and as
    /// [`VolumeBuilder::build`] does. It also rejects what Docker would silently change, such as a
    /// misspelled scope, or flags that would create an ordinary volume.
    ///
    /// ```
    /// let flags = ["-d", "nfs", "--type=mount", "--required-bytes", "1.5G", "db"];
    /// let (volume, report) = csiswarm::Volume::from_flags(flags)?;
    /// assert_eq!(volume.required_bytes(), Some(3 << 29));
    /// assert!(report.is_clean());
    /// # Ok::<(), csiswarm::Error>(())
    /// ```
    pub fn from_flags(
        arguments: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<(Self, Report)> {
        let arguments: Vec<_> = arguments.into_iter().collect();
        let arguments: Vec<_> = arguments.iter().map(AsRef::as_ref).collect();
        let (["docker", "volume", "create", arguments @ ..] | arguments) = &arguments[..];
        let (builder, options) = parse(arguments)?;
        if !options.iter().any(|option| option.implies_cluster_volume()) {
            let (code, message) = match options[..] {
                [] => ("not-a-cluster-volume", "without a cluster flag, the volume is ordinary"),
                _ => (
                    "cluster-flags-ignored",
                    "docker ignores --secret and the topology flags when they are the only cluster \
                     flags, and creates an ordinary volume",
                ),
            };
            let fix = "add --type mount or --type block";
            return Err(Error::from_finding(invalid_volume(code, message, fix)));
        }
        let volume = builder.build()?;
        let mut report = volume.check();
        if !options.contains(&ClusterOption::Type) {
            let message = format!(
                "without --type, Docker creates a block volume, which has no filesystem; \
                 {BLOCK_PROBLEM}"
            );
            let finding = Finding::new(Severity::Info, "block-volume-by-default", message);
            report.push(finding.with_fix("add --type mount if tasks expect a directory"));
        } else if volume.capability().access_type() == AccessType::Block {
            let message = format!("a task can mount a block volume, but {BLOCK_PROBLEM}");
            let finding = Finding::new(Severity::Info, "block-volume-unusable", message);
            report.push(finding.with_fix(BLOCK_FIX));
        }
        Ok((volume, report))
    }
}

/// Returns the volume's options, and a list of the cluster flags that were given.
fn parse(arguments: &[&str]) -> Result<(VolumeBuilder, Vec<ClusterOption>)> {
    let mut volume = VolumeBuilder::new("", "local", AccessType::Block);
    let (mut options, mut names) = (Vec::new(), Vec::new());
    let mut arguments = arguments.iter().copied();
    while let Some(argument) = arguments.next() {
        if argument == "--" {
            names.extend(arguments.by_ref());
            break;
        }
        if argument == "-" || !argument.starts_with('-') {
            names.push(argument);
            continue;
        }
        let (flag, attached) = split_flag(argument);
        let missing = || Error::invalid(format!("{flag} requires a value"));
        let mut value = || attached.or_else(|| arguments.next()).ok_or_else(missing);
        match flag {
            "-d" | "--driver" => volume.driver = value()?.to_owned(),
            "--name" => volume.name = value()?.to_owned(),
            "-o" | "--opt" => {
                let (key, value) = split_pair(value()?);
                volume = volume.driver_opt(key, value);
            }
            "--label" => match split_pair(value()?) {
                (key, value) if is_label_key(key) => volume = volume.label(key, value),
                _ => return Err(Error::invalid("a label's key is empty or contains whitespace")),
            },
            _ => {
                let Some(option) = flag.strip_prefix("--").and_then(ClusterOption::from_flag)
                else {
                    let message = format!("docker volume create has no flag {}", escape(flag));
                    return Err(Error::invalid(message));
                };
                option.set(&mut volume, value()?).map_err(Error::from_finding)?;
                options.push(option);
            }
        }
    }
    match names[..] {
        [] => {}
        [name] if volume.name.is_empty() => volume.name = name.to_owned(),
        // The extra argument is not quoted in the error, because it may be part of a password.
        _ => return Err(Error::invalid("the volume has several names; is a value unquoted?")),
    }
    Ok((volume, options))
}
