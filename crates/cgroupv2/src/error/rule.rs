//! The rules that a request can break, each with its finding code and its kind of error.

use crate::ErrorKind;

macro_rules! rules {
    ($($(#[$doc:meta])* $name:ident = $code:literal, $kind:ident;)*) => {
        /// The rule that a refused request broke, as `Error::rule` returns it.
        ///
        /// ```
        /// use cgroupv2::{KernelFeatures, Limits, Rule};
        ///
        /// let error = Limits::new().cpu_weight(0).plan(&KernelFeatures::new()).unwrap_err();
        /// assert_eq!(error.rule(), Some(Rule::BadValue));
        /// assert_eq!(Rule::BadValue.code(), "limit-bad-value");
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Rule {
            $($(#[$doc])* $name,)*
        }

        impl Rule {
            #[cfg(test)]
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];

            /// Returns the code of the [`Finding`](crate::Finding) that explains the rule.
            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$name => $code,)*
                }
            }

            pub(crate) fn kind(self) -> ErrorKind {
                match self {
                    $(Self::$name => ErrorKind::$kind,)*
                }
            }
        }
    };
}

rules! {
    /// No cgroup2 filesystem is mounted, or the directory is not on one.
    NoCgroup2 = "cgroup2-missing", Unsupported;
    /// The cgroup2 mount is read-only.
    ReadOnly = "cgroup-read-only", PermissionDenied;
    /// The caller may not write to this cgroup.
    NotWritable = "cgroup-not-writable", PermissionDenied;
    /// A cgroup that holds processes cannot enable controllers for its children. This is one half
    /// of the kernel's "no internal processes" rule.
    HasProcesses = "cgroup-has-processes", Busy;
    /// A cgroup that has enabled controllers for its children cannot hold processes. This is the
    /// other half of the "no internal processes" rule.
    InnerNode = "cgroup-inner-node", Busy;
    /// A cgroup has only the controllers that its parent enables.
    ControllerNotDelegated = "controller-not-delegated", Unsupported;
    /// A controller that is bound to a v1 hierarchy is absent from v2.
    ControllerOnV1 = "controller-on-v1", Unsupported;
    /// The kernel lacks the controller, or it was disabled at boot.
    ControllerMissing = "controller-missing", Unsupported;
    /// A controller cannot be disabled while a child enables it.
    ControllerInUse = "controller-in-use", Busy;
    /// A threaded subtree cannot use domain controllers, and a threaded cgroup holds only threads.
    Threaded = "cgroup-threaded", Conflict;
    /// A domain cgroup below a thread root can neither hold processes nor enable controllers.
    DomainInvalid = "cgroup-domain-invalid", Conflict;
    /// Only an empty cgroup, whose parent can be a thread root, can be made threaded.
    CannotBeThreaded = "cgroup-cannot-be-threaded", Conflict;
    /// A thread cannot leave its process's domain.
    ThreadOutsideDomain = "thread-outside-domain", Conflict;
    /// With realtime group scheduling, realtime tasks and the cpu controller exclude each other.
    Realtime = "cgroup-realtime-task", Conflict;
    /// Moving a process requires write access to the common ancestor of both cgroups.
    Containment = "cgroup-containment", PermissionDenied;
    /// The cgroup lies outside the caller's cgroup namespace or cgroup2 mount.
    OutsideNamespace = "cgroup-outside-namespace", NotFound;
    /// Under `nsdelegate`, the limits of a namespace's root are set from outside it.
    NamespaceRoot = "cgroup-namespace-root", PermissionDenied;
    /// The host's root cgroup has no limits, and cannot be frozen, killed, removed or delegated.
    TrueRoot = "cgroup-true-root", Unsupported;
    /// The process does not exist.
    NoSuchProcess = "process-missing", NotFound;
    /// A kernel thread that is bound to its CPUs cannot be moved.
    KernelThread = "process-kernel-thread", InvalidInput;
    /// Processes in another PID namespace can be neither moved nor signalled.
    UnseenProcesses = "process-unseen", Unsupported;
    /// A cgroup with processes needs at least one CPU and one memory node.
    EmptyCpuset = "cpuset-empty", Conflict;
    /// The kernel accepted the write, but marked the cpuset partition invalid.
    InvalidPartition = "cpuset-partition-invalid", Conflict;
    /// An ancestor's `cgroup.max.depth` or `cgroup.max.descendants` is reached.
    TreeLimit = "cgroup-tree-limit", TooLarge;
    /// A child cgroup and an interface file cannot have the same name.
    NameClash = "cgroup-name-clash", Conflict;
    /// A cgroup with processes or children cannot be removed.
    NotEmpty = "cgroup-not-empty", Busy;
    /// The cgroup was removed.
    Removed = "cgroup-removed", NotFound;
    /// The cgroup is frozen, by itself or by an ancestor.
    Frozen = "cgroup-frozen", Conflict;
    /// The caller would freeze, kill or wait for itself.
    CallerInside = "cgroup-holds-caller", Conflict;
    /// systemd manages the cgroup, and its single-writer rule forbids others to change it.
    SystemdOwned = "cgroup-systemd-owned", Conflict;
    /// This kernel does not have the interface file.
    FileMissing = "cgroup-file-missing", Unsupported;
    /// The interface file does not accept the value.
    BadValue = "limit-bad-value", InvalidInput;
    /// I/O limits apply to whole disks, and a weight requires the matching I/O scheduler.
    NotADisk = "limit-not-a-disk", InvalidInput;
    /// The limit is below the current usage.
    BelowUsage = "limit-below-usage", Conflict;
    /// The device program could not be loaded or attached.
    DeviceProgram = "device-program-refused", PermissionDenied;
}
