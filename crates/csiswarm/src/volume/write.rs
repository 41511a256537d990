//! Writing a volume as the Engine API's body, and as a command.

use csipath::AccessType;
use nodekit_types::Secret;
use nodekit_types::text::shell_word;
use serde_json::{Map, Value, json};

use super::flags::is_label_key;
use super::options::{is_swarm_id, size};
use super::{Availability, Topology, Volume};
use crate::text::looks_secret;
use crate::{Error, ErrorKind, Result};

const CURL: &str = "curl --fail-with-body --unix-socket /var/run/docker.sock \
    --header Content-Type:application/json http://localhost/volumes/create";

/// Whether a command may hold what looks like a credential. One in a finding may not.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Secrets {
    Shown,
    Hidden,
}

/// A flag's value. That of a `KEY=VALUE` which may be a credential also has its key.
struct Argument<'a> {
    flag: &'static str,
    value: String,
    secret_key: Option<&'a str>,
}

/// An object without the fields that Docker's `omitempty` would drop.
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
    /// The JSON body of `POST /volumes/create`, for Engine API 1.42 or later.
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
        // The Go types put the last four beside AccessMode. Docker's swagger file nests them in it.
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

    /// What the flags cannot carry, if anything.
    fn beyond_flags(&self) -> Option<&'static str> {
        let spec = &self.spec;
        let topologies = spec.topology_required.iter().chain(&spec.topology_preferred);
        let is_exact = |bytes: u64| size(&bytes.to_string()).is_ok_and(|read| read == bytes);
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
            Some("a key with = in it, or a label's with a blank")
        } else if !is_exact(spec.required_bytes) || !is_exact(spec.limit_bytes) {
            Some("a size that the client would round")
        } else {
            None
        }
    }

    fn arguments(&self) -> Vec<Argument<'_>> {
        let mut arguments = Vec::new();
        let mut add = |flag, value: Option<String>, secret_key| {
            arguments.extend(value.map(|value| Argument { flag, value, secret_key }));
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
            add("--opt", Some(format!("{key}={value}")), looks_secret(key, value).then_some(key));
        }
        for (key, value) in self.labels() {
            add("--label", Some(format!("{key}={value}")), None);
        }
        arguments
    }

    fn name_words(&self) -> impl Iterator<Item = &str> {
        self.name().starts_with('-').then_some("--").into_iter().chain([self.name()])
    }

    /// The arguments after `docker volume create`, unquoted. `Unsupported` if no flag can say what
    /// the volume needs, as for a filesystem type or mount flags.
    pub fn to_flags(&self) -> Result<Vec<String>> {
        if let Some(what) = self.beyond_flags() {
            let message = format!("docker volume create cannot send {what}; use the Engine API");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let flags = self.arguments().into_iter().flat_map(|it| [it.flag.to_owned(), it.value]);
        Ok(flags.chain(self.name_words().map(str::to_owned)).collect())
    }

    /// One line for a shell on a manager that creates the volume: `docker volume create`, or where
    /// its flags fall short, `curl` to the engine's socket.
    pub fn to_command(&self) -> String {
        self.command(Secrets::Shown)
    }

    /// With [`Secrets::Hidden`] a shell variable stands for each credential, and the command
    /// stops if that is not set.
    pub(crate) fn command(&self, secrets: Secrets) -> String {
        let arguments = self.arguments();
        if self.beyond_flags().is_some() {
            let has_secret = arguments.iter().any(|argument| argument.secret_key.is_some())
                || self.spec.mount_flags.expose().iter().any(|flag| looks_secret("", flag));
            return if has_secret && secrets == Secrets::Hidden {
                format!("{CURL} --data-raw \"${{BODY:?the Engine API body of the volume}}\"")
            } else {
                format!("{CURL} --data-raw {}", shell_word(&self.to_body()))
            };
        }
        let mut words = vec!["docker volume create".to_owned()];
        for Argument { flag, value, secret_key } in arguments {
            words.push(match secret_key.filter(|_| secrets == Secrets::Hidden) {
                Some(key) => {
                    let variable = format!("{}_{key}", &flag[2..]).to_ascii_uppercase();
                    let variable = variable.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                    format!("{flag} {}=\"${{{variable}:?}}\"", shell_word(key))
                }
                None => format!("{flag} {}", shell_word(&value)),
            });
        }
        words.extend(self.name_words().map(|word| shell_word(word).to_string()));
        words.join(" ")
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Volume {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json().serialize(serializer)
    }
}
