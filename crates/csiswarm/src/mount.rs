use serde_json::{Value, json};

/// A service's mount of `type: cluster`. It serialises as the Engine API's `Mount`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub(crate) service: String,
    pub(crate) source: String,
    pub(crate) target: String,
    pub(crate) read_only: bool,
}

impl Mount {
    /// The service's key in the compose file.
    pub fn service(&self) -> &str {
        &self.service
    }

    /// What the scheduler looks up: a volume's exact name, or `group:` and a group's.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The path in the container.
    pub fn target(&self) -> &str {
        &self.target
    }

    /// Whether the task counts as a reader.
    pub fn is_read_only(&self) -> bool {
        self.read_only
    }

    /// The JSON that `docker stack deploy` sends for it, among the service's `Mounts`.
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
