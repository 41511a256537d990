//! The rules for what stops the runtime before the process starts, other than a mount.

use std::collections::HashSet;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::Path;

use nodekit_types::text::printable;
use nodekit_types::{Finding, Severity};

use super::Checker;
use super::scope::Scope;
use crate::Runtime;
use crate::model::{FileState, ProgramFault, Run};
use crate::startup::Process;

const RLIMITS: &str = "AS CORE CPU DATA FSIZE LOCKS MEMLOCK MSGQUEUE NICE NOFILE NPROC RSS RTPRIO \
                       RTTIME SIGPENDING STACK";

impl Checker<'_> {
    pub(super) fn check_startup(&mut self) {
        let startup = &self.layout.startup;
        if let Some(fault) = &startup.malformed {
            return self.invalid(fault, "correct the field");
        }
        self.check_required_fields();
        self.check_namespaces();
        self.check_hooks();
        let has_rootfs = self.check_rootfs();
        let Some(process) = &startup.process else { return };
        self.check_process(process);
        self.check_rlimits(process);
        self.check_standard_mounts(process);
        if has_rootfs {
            self.check_program(process);
        }
    }

    /// Whether this is a bundle that a runtime would be given. A config alone may be an excerpt.
    pub(super) fn is_whole_bundle(&self) -> bool {
        self.inputs.environment.bundle.is_some() && self.inputs.environment.rootfs.is_some()
    }

    pub(super) fn invalid(&mut self, message: &str, fix: &str) {
        self.add(Severity::Error, "field-invalid", message, fix);
    }

    /// Adds a fault that stops only one of the runtimes.
    pub(super) fn stops_only(
        &mut self,
        runtime: Runtime,
        code: &'static str,
        what: &str,
        fix: &str,
    ) {
        let stops = |run: &Run| run.scenario.version.runtime() == runtime;
        if let Some(((), scope)) = Scope::of(&self.runs, |run| stops(run).then_some(())) {
            let finding = Finding::new(scope.severity(), code, format!("{what}{scope}"));
            self.findings.push(scope.mark(finding).with_fix(fix));
        }
    }

    fn check_required_fields(&mut self) {
        let (layout, startup) = (self.layout, &self.layout.startup);
        if !self.is_whole_bundle() {
            return;
        }
        if startup.version.as_ref().is_some_and(|version| !version.starts_with("1.")) {
            let what = "ociVersion does not start with \"1.\", so the config is refused";
            self.stops_only(Runtime::Crun, "field-invalid", what, "set it to \"1.0.2\"");
        }
        if startup.version.is_none() {
            let what = "the config has no ociVersion, so it is refused";
            self.stops_only(Runtime::Crun, "field-missing", what, "set it to \"1.0.2\"");
        }
        let process = startup.process.as_ref();
        for (field, is_missing) in [
            ("root.path", layout.root.as_os_str().is_empty()),
            ("process", process.is_none()),
            ("process.args", process.is_some_and(|it| it.program.is_none())),
            ("process.cwd", process.is_some_and(|it| it.cwd.is_none())),
            ("linux.namespaces", layout.namespaces.is_empty()),
        ] {
            if is_missing {
                let message = format!("the config has no {field}, which a container needs");
                let fix = "add it; `runc spec` writes an example";
                self.add(Severity::Error, "field-missing", &message, fix);
            }
        }
    }

    /// Reports a rootfs that is not there, and returns whether one was given that may be.
    fn check_rootfs(&mut self) -> bool {
        let Some(rootfs) = &self.inputs.environment.rootfs else { return false };
        let fault = match rootfs.metadata() {
            Ok(found) if !found.is_dir() => "is not a directory",
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => "does not exist",
            _ => return true,
        };
        let message = format!("the rootfs {} {fault}", printable(rootfs));
        let finding = Finding::new(Severity::Error, "rootfs-missing", message).with_path(rootfs);
        self.findings.push(finding.with_fix("unpack the image there, or correct root.path"));
        false
    }

    fn check_hooks(&mut self) {
        let mut host = self.inputs.environment.host();
        for (kind, path) in &self.layout.startup.hooks {
            let fault = match host.look_up(path).1 {
                FileState::Unknown | FileState::File(Some(_)) => continue,
                _ if path.is_relative() => "is not an absolute path",
                FileState::Missing => "does not exist on the host",
                _ => "is not an executable file",
            };
            let message = format!("the {kind} hook {} {fault}", printable(path));
            let finding = Finding::new(Severity::Error, "hook-cannot-run", message).with_path(path);
            self.findings.push(finding.with_fix("install the program, or remove the hook"));
        }
    }

    fn check_process(&mut self, process: &Process) {
        if process.program.as_deref() == Some(Path::new("")) {
            self.invalid("process.args names no program", "list the program and its arguments");
        }
        if process.cwd.as_ref().is_some_and(|cwd| cwd.is_relative()) {
            let what = "process.cwd is not an absolute path, so the config is refused";
            self.stops_only(Runtime::Runc, "field-invalid", what, "start it with /");
        }
        if let Some(index) = process.bad_variable {
            let what = format!("process.env[{index}] is not NAME=value, so the config is refused");
            self.stops_only(Runtime::Runc, "field-invalid", &what, "correct it, or remove it");
        }
        if !(-1000..=1000).contains(&process.oom_score_adj) {
            self.invalid("process.oomScoreAdj is out of range", "use a value from -1000 to 1000");
        }
        if let Some((failure, scope)) = Scope::of(&self.runs, |run| run.cwd_failure.as_ref()) {
            let cwd = process.cwd.clone().unwrap_or_default();
            let cause = self.mount_point_fault(failure).unwrap_or_default();
            let message = format!("process.cwd {} cannot be used{scope}: {cause}", printable(&cwd));
            let finding = Finding::new(scope.severity(), "cwd-unusable", message).with_path(cwd);
            self.findings.push(scope.mark(finding).with_fix("name a directory that exists"));
        }
    }

    fn check_rlimits(&mut self, process: &Process) {
        let is_known = |name| RLIMITS.split(' ').any(|known| known == name);
        let mut seen = HashSet::new();
        for limit in process.rlimits.iter().filter(|limit| seen.insert(&limit.kind)) {
            let kind = printable(&limit.kind);
            if !limit.kind.strip_prefix("RLIMIT_").is_some_and(is_known) {
                let message = format!("process.rlimits has the unknown type \"{kind}\"");
                self.invalid(&message, "use a name from getrlimit(2), such as RLIMIT_NOFILE");
            } else if limit.soft > limit.hard {
                let message = format!("the soft limit of {kind} is above its hard limit");
                self.invalid(&message, "lower the soft limit, or raise the hard one");
            }
        }
    }

    /// Reports the filesystems that the runtime itself uses in the container, if they are absent.
    fn check_standard_mounts(&mut self, process: &Process) {
        let mounts = &self.layout.mounts;
        let has = |path: &str| {
            mounts.iter().any(|entry| match entry.target() {
                target if entry.is_bind() => Path::new(path).starts_with(target),
                target => target == Path::new(path),
            })
        };
        let code = "standard-mount-missing";
        if self.is_whole_bundle() && process.terminal && !has("/dev/pts") {
            let message = "process.terminal is set, and nothing is mounted at /dev/pts";
            self.add(Severity::Error, code, message, "mount a devpts there");
        }
        if self.is_whole_bundle() && !has("/proc") {
            let message = "nothing is mounted at /proc, without which some versions of runc and \
                           crun do not start";
            self.add(Severity::Warning, code, message, "mount a proc filesystem there");
        }
    }

    fn check_program(&mut self, process: &Process) {
        let Some((fault, scope)) = Scope::of(&self.runs, |run| run.program_fault.as_ref()) else {
            return;
        };
        let program = process.program.clone().unwrap_or_default();
        let name = printable(&program).to_string();
        let (code, cause, fix) = match fault {
            ProgramFault::Missing if name.contains('/') => (
                "program-missing",
                "it does not exist in the container".to_owned(),
                "correct process.args, or check that no mount hides the program",
            ),
            ProgramFault::Missing => (
                "program-missing",
                match &process.search_path {
                    Some(path) => format!("it is not in the PATH {}", printable(path)),
                    None => "process.env has no PATH to search".to_owned(),
                },
                "give its whole path, or check that the image has it and no mount hides it",
            ),
            ProgramFault::InterpreterMissing(path, interpreter) => (
                "program-missing",
                format!(
                    "{} needs {}, which does not exist in the container",
                    printable(path),
                    printable(interpreter)
                ),
                "add that to the image. Save a script without carriage returns, and link a \
                 program statically or against the image's C library",
            ),
            ProgramFault::NotExecutable(path) => (
                "program-not-executable",
                format!("{} is not an executable file", printable(path)),
                "name a file, and give it execute permission",
            ),
            ProgramFault::OnNoexecMount(path) => (
                "program-not-executable",
                format!("{} is on a mount with \"noexec\"", printable(path)),
                "remove that option",
            ),
            ProgramFault::UnknownFormat(path) => (
                "program-not-executable",
                format!("{} is no ELF file, and does not start with #!", printable(path)),
                "start a script with a line such as #!/bin/sh",
            ),
            ProgramFault::Unknown => {
                let what = format!("whether the program {name} exists: a file could not be read");
                return self.unchecked.push(what);
            }
        };
        let (severity, unless) = match self.layout.startup.hooks.is_empty() {
            true => (scope.severity(), ""),
            false => (Severity::Warning, ", unless a hook changes that"),
        };
        let message = format!("the program {name} cannot be executed{scope}: {cause}{unless}");
        let finding = scope.mark(Finding::new(severity, code, message));
        self.findings.push(finding.with_path(program).with_fix(fix));
    }

    /// Lists, in one line, the settings that only starting the container would test.
    pub(super) fn list_host_fields(&mut self) {
        let startup = &self.layout.startup;
        let mut fields = startup.host_fields.clone();
        if let Some(process) = &startup.process {
            fields.extend((process.uid != 0).then(|| "process.user".to_owned()));
            fields.extend((process.oom_score_adj < 0).then(|| "process.oomScoreAdj".to_owned()));
        } else if self.inputs.environment.rootfs.is_some() && !self.is_whole_bundle() {
            self.unchecked.push("the process: the config has none".to_owned());
        }
        // crun 1.8 refuses every version but 1.0.
        let is_newer = startup.version.as_ref().is_some_and(|it| !it.starts_with("1.0"));
        if is_newer && self.inputs.runtime == Some(Runtime::Crun) {
            fields.push("ociVersion".to_owned());
        }
        if !fields.is_empty() {
            self.unchecked.push(format!(
                "whether the host and the runtime allow the values in {}. To check, start the \
                 container",
                fields.join(", ")
            ));
        }
    }
}
