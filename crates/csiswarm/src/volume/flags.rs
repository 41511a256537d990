//! Reading the arguments of `docker volume create`.

use csipath::AccessType;
use nodekit_types::{Finding, Report, Severity};

use super::options::ClusterOption;
use super::{Volume, VolumeBuilder};
use crate::error::Fault;
use crate::text::shown;
use crate::{Error, Result};

enum Flag {
    Driver,
    Name,
    Opt,
    Label,
    Cluster(ClusterOption),
}

/// The flag that `argument` names, as it is spelt, and the value that is joined to it.
fn split_flag(argument: &str) -> Result<(Flag, &str, Option<&str>)> {
    let (name, value) = if argument.starts_with("--") {
        argument.split_once('=').map_or((argument, None), |(name, value)| (name, Some(value)))
    } else {
        let end = argument.char_indices().nth(2).map_or(argument.len(), |(end, _)| end);
        let (name, rest) = argument.split_at(end);
        let value = rest.strip_prefix('=').filter(|value| !value.is_empty()).unwrap_or(rest);
        (name, Some(value).filter(|value| !value.is_empty()))
    };
    let flag = match name {
        "-d" | "--driver" => Flag::Driver,
        "-o" | "--opt" => Flag::Opt,
        "--name" => Flag::Name,
        "--label" => Flag::Label,
        _ => name
            .strip_prefix("--")
            .and_then(ClusterOption::from_flag)
            .map(Flag::Cluster)
            .ok_or_else(|| {
                Error::invalid(format!("docker volume create has no flag {}", shown(name)))
            })?,
    };
    Ok((flag, name, value))
}

pub(super) fn is_label_key(key: &str) -> bool {
    !key.is_empty() && !key.contains([' ', '\t', '='])
}

impl Volume {
    /// Reads the arguments of `docker volume create`, with or without those three words.
    ///
    /// It refuses what Docker would silently turn into something else, such as a misspelt scope or
    /// flags that ask for an ordinary volume. The report has [`check`](Self::check)'s findings, and
    /// a note if the lack of `--type` made it a block volume.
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
        let (builder, options) = read(arguments)?;
        if !options.iter().any(|option| option.switches_cluster_mode_on()) {
            let (code, message) = match options[..] {
                [] => ("not-a-cluster-volume", "with no cluster flag, this is an ordinary volume"),
                _ => (
                    "cluster-flags-ignored",
                    "docker drops --secret and the topology flags when they are the only cluster \
                     flags, and asks for an ordinary volume",
                ),
            };
            return Err(Fault::new(code, message, "add --type mount or --type block").into());
        }
        let volume = builder.build()?;
        let mut report = volume.check();
        if !options.contains(&ClusterOption::Type) {
            let message = "without --type, Docker makes a block volume, which has no filesystem";
            let finding = Finding::new(Severity::Info, "block-volume-by-default", message);
            report.push(finding.with_fix("add --type mount if tasks expect a directory"));
        }
        Ok((volume, report))
    }
}

/// The volume, and the cluster options that were given.
fn read(arguments: &[&str]) -> Result<(VolumeBuilder, Vec<ClusterOption>)> {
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
        let (flag, name, joined) = split_flag(argument)?;
        let value = joined.or_else(|| arguments.next());
        let value = value.ok_or_else(|| Error::invalid(format!("{name} needs a value")))?;
        let (key, rest) = value.split_once('=').unwrap_or((value, ""));
        match flag {
            Flag::Driver => volume.driver = value.to_owned(),
            Flag::Name => volume.name = value.to_owned(),
            Flag::Opt => volume = volume.driver_opt(key, rest),
            Flag::Label if is_label_key(key) => volume = volume.label(key, rest),
            Flag::Label => return Err(Error::invalid("a label's key is empty or has a blank")),
            Flag::Cluster(option) => {
                option.set(&mut volume, value)?;
                options.push(option);
            }
        }
    }
    match names[..] {
        [] => {}
        [name] if volume.name.is_empty() => volume.name = name.to_owned(),
        // The stray word may be half of a password.
        _ => return Err(Error::invalid("the volume has several names; is a value unquoted?")),
    }
    Ok((volume, options))
}
