//! Writes a volume as the body of an Engine API request, and as a shell command.

use csipath::AccessType;
use csipath::shared::is_swarm_id;
use nodekit_types::Secret;
use nodekit_types::text::shell_word;
use serde_json::{Map, Value, json};

use super::flags::is_label_key;
use super::options::parse_size;
use super::{Availability, Topology, Volume};
use crate::{Error, ErrorKind, Result};

/// The client resolves `DOCKER_HOST` and the context. The slash keeps the path from being empty if
/// the client fails, so that the request never goes to a TCP port of localhost.
const CURL: &str = "curl --fail-with-body --unix-socket \
    \"/$(docker context inspect --format '{{.Endpoints.docker.Host}}' | sed 's,^unix:///,,')\" \
    --header Content-Type:application/json http://localhost/volumes/create";

/// A flag of `docker volume create`, with its value.
struct Argument<'a> {
    flag: &'static str,
    value: String,
    /// The key of a `KEY=VALUE` whose value looks like a credential.
    credential_key: Option<&'a str>,
}

/// Returns true if a driver option or a mount flag looks like it contains a credential.
fn is_credential(key: &str, value: &str) -> bool {
    let hints = ["pass", "pwd", "secret", "token", "key", "cred", "auth", "private"];
    let option = format!("{key}={value}").to_ascii_lowercase();
    hints.iter().any(|hint| option.contains(hint))
        || value.contains('@') && value.contains([':', '%'])
        || option.contains("user") && value.contains('%')
}

/// Builds a JSON object without the empty fields, which Docker omits (`omitempty`).
fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let is_set = |value: &Value| !value.is_null() && value != "" && *value != json!([]);
    fields.into_iter().filter(|(_, value)| is_set(value)).collect()
}

fn map<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Value {
    let map: Map<_, _> = pairs.map(|(key, value)| (key.to_owned(), value.into())).collect();
    if map.is_empty() { Value::Null } else { map.into() }
}

fn exposed<'a>((key, value): (&'a str, Secret<&'a str>)) -> (&'a str, &'a str) {
    (key, value.expose())
}

impl Volume {
    /// Returns the JSON body of `POST /volumes/create`, for Engine API 1.42 or later.
    ///
    /// ```
    /// let (volume, _) = csiswarm::Volume::from_flags(["-d", "nfs", "--type", "mount", "db"])?;
    /// assert!(volume.to_body().contains(r#""MountVolume":{}"#));
    /// # Ok::<(), csiswarm::Error>(())
    /// ```
    pub fn to_body(&self) -> String {
        self.json().to_string()
    }

    fn json(&self) -> Value {
        let spec = &self.spec;
        let access_type = match spec.access_type {
            AccessType::Block => ("BlockVolume", json!({})),
            AccessType::Mount => {
                let flags = json!(spec.mount_flags.expose());
                ("MountVolume", object([("FsType", json!(spec.fs_type)), ("MountFlags", flags)]))
            }
        };
        let (scope, sharing) = (json!(spec.scope.as_str()), json!(spec.sharing.as_str()));
        let list = |list: &[Topology]| list.iter().map(|it| json!({"Segments": it.0})).collect();
        let topologies = object([
            ("Requisite", list(&spec.topology_required)),
            ("Preferred", list(&spec.topology_preferred)),
        ]);
        let sizes = json!({"RequiredBytes": spec.required_bytes, "LimitBytes": spec.limit_bytes});
        let secrets = self.secrets().map(|(key, id)| json!({"Key": key, "Secret": id.expose()}));
        // In Docker's Go types, the last four fields are siblings of AccessMode, although Docker's
        // swagger file nests them inside it.
        let cluster = object([
            ("Group", json!(spec.group)),
            ("AccessMode", object([("Scope", scope), ("Sharing", sharing), access_type])),
            ("AccessibilityRequirements", topologies),
            ("CapacityRange", sizes),
            ("Secrets", secrets.collect()),
            ("Availability", json!(spec.availability.to_string())),
        ]);
        object([
            ("Name", json!(spec.name)),
            ("Driver", json!(spec.driver)),
            ("DriverOpts", map(self.driver_opts().map(exposed))),
            ("Labels", map(self.labels())),
            ("ClusterVolumeSpec", cluster),
        ])
    }

    /// Describes the part of the volume that the flags cannot express, if there is one.
    fn unsupported_by_flags(&self) -> Option<&'static str> {
        let spec = &self.spec;
        let topologies = spec.topology_required.iter().chain(&spec.topology_preferred);
        let is_exact = |bytes: u64| parse_size(&bytes.to_string()).is_ok_and(|read| read == bytes);
        if !spec.fs_type.is_empty() || !spec.mount_flags.expose().is_empty() {
            Some("a filesystem type or mount flags")
        } else if topologies
            .flat_map(Topology::segments)
            .any(|(key, value)| key.contains([',', '=']) || value.contains(','))
        {
            Some("a topology with a comma in a segment, or = in a key")
        } else if !spec.labels.keys().all(|key| is_label_key(key))
            || spec.driver_opts.keys().chain(spec.secrets.keys()).any(|key| key.contains('='))
        {
            Some("a key that contains =, or a label key that contains whitespace")
        } else if !is_exact(spec.required_bytes) || !is_exact(spec.limit_bytes) {
            Some("a size that the client would round")
        } else {
            None
        }
    }

    fn arguments(&self) -> Vec<Argument<'_>> {
        let mut arguments = Vec::new();
        let mut add = |flag, value: Option<String>, credential_key| {
            arguments.extend(value.map(|value| Argument { flag, value, credential_key }));
        };
        let availability = Some(self.availability()).filter(|it| *it != Availability::Active);
        add("--driver", Some(self.driver().to_owned()), None);
        add("--type", Some(self.spec.access_type.to_string()), None);
        add("--group", self.group().map(str::to_owned), None);
        add("--scope", Some(self.scope().to_string()), None);
        add("--sharing", Some(self.sharing().to_string()), None);
        add("--availability", availability.map(|it| it.to_string()), None);
        add("--required-bytes", self.required_bytes().map(|it| it.to_string()), None);
        add("--limit-bytes", self.limit_bytes().map(|it| it.to_string()), None);
        for topology in self.topology_required() {
            add("--topology-required", Some(topology.to_string()), None);
        }
        for topology in self.topology_preferred() {
            add("--topology-preferred", Some(topology.to_string()), None);
        }
        for (key, id) in self.secrets().map(exposed) {
            add("--secret", Some(format!("{key}={id}")), (!is_swarm_id(id)).then_some(key));
        }
        for (key, value) in self.driver_opts().map(exposed) {
            add("--opt", Some(format!("{key}={value}")), is_credential(key, value).then_some(key));
        }
        for (key, value) in self.labels() {
            add("--label", Some(format!("{key}={value}")), None);
        }
        arguments
    }

    /// Returns the name, preceded by `--` if it would be mistaken for a flag.
    fn name_arguments(&self) -> impl Iterator<Item = &str> {
        self.name().starts_with('-').then_some("--").into_iter().chain([self.name()])
    }

    /// Returns the arguments that follow `docker volume create`, without shell quoting. [`Volume`]
    /// has an example.
    ///
    /// # Errors
    ///
    /// Fails with `Unsupported` if the flags cannot express the volume. That is the case if it has
    /// a filesystem type or mount flags, a key or a topology that contains a separator, or a size
    /// that the client would round.
    pub fn to_flags(&self) -> Result<Vec<String>> {
        if let Some(what) = self.unsupported_by_flags() {
            let message = format!("docker volume create cannot send {what}; use the Engine API");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let flags = self.arguments().into_iter().flat_map(|it| [it.flag.to_owned(), it.value]);
        Ok(flags.chain(self.name_arguments().map(str::to_owned)).collect())
    }

    /// Returns a one-line shell command that creates the volume when it is run on a manager.
    ///
    /// The command is `docker volume create` if its flags can express the volume. Otherwise it is a
    /// `curl` to the Unix socket that `DOCKER_HOST` or the current context selects. It includes any
    /// passwords. [`Volume`] has an example.
    pub fn to_command(&self) -> String {
        self.command(false)
    }

    /// Returns the command with a shell variable in place of each credential, for use in findings.
    /// The shell refuses to run it unless those variables are set.
    pub(crate) fn to_command_without_credentials(&self) -> String {
        self.command(true)
    }

    fn command(&self, hide_credentials: bool) -> String {
        let arguments = self.arguments();
        if self.unsupported_by_flags().is_some() {
            let has_credential = arguments.iter().any(|argument| argument.credential_key.is_some())
                || self.spec.mount_flags.expose().iter().any(|flag| is_credential("", flag));
            return if has_credential && hide_credentials {
                format!("{CURL} --data-raw \"${{BODY:?the Engine API body of the volume}}\"")
            } else {
                format!("{CURL} --data-raw {}", shell_word(&self.to_body()))
            };
        }
        let mut parts = vec!["docker volume create".to_owned()];
        for Argument { flag, value, credential_key } in arguments {
            parts.push(match credential_key.filter(|_| hide_credentials) {
                Some(key) => {
                    let variable = format!("{}_{key}", &flag[2..]).to_ascii_uppercase();
                    let variable = variable.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                    format!("{flag} {}=\"${{{variable}:?}}\"", shell_word(key))
                }
                None => format!("{flag} {}", shell_word(&value)),
            });
        }
        parts.extend(self.name_arguments().map(|name| shell_word(name).to_string()));
        parts.join(" ")
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Volume {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json().serialize(serializer)
    }
}
