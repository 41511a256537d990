use serde_json::{Value, json};

/// A service's mount of `type: cluster`. It is serialized as the Engine API's `Mount`.
///
/// ```
/// let file = b"
/// services:
///   app:
///     volumes: [{type: cluster, source: 'group:disks', target: /data}]
/// ";
/// let plan = csiswarm::Compose::parse(file)?.plan()?;
/// let mount = &plan.mounts()[0];
/// assert_eq!((mount.service(), mount.source(), mount.target()), ("app", "group:disks", "/data"));
/// assert!(mount.to_body().contains(r#""Type":"cluster""#));
/// # Ok::<(), csiswarm::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub(crate) service: String,
    pub(crate) source: String,
    pub(crate) target: String,
    pub(crate) read_only: bool,
}

impl Mount {
    /// Returns the service's key in the compose file.
    pub fn service(&self) -> &str {
        &self.service
    }

    /// Returns what the scheduler looks up: the exact name of a volume, or `group:NAME`.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Returns the path in the container.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// Returns true if the mount is read-only, so that the task does not count as a writer.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// Returns the JSON that `docker stack deploy` sends for this mount in the service's `Mounts`.
    pub fn to_body(&self) -> String {
        self.json().to_string()
    }

    fn json(&self) -> Value {
        let mut mount = json!({
            "Type": "cluster", "Source": self.source, "Target": self.target, "ClusterOptions": {},
        });
        if self.read_only {
            mount["ReadOnly"] = true.into();
        }
        mount
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Mount {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.json().serialize(serializer)
    }
}
