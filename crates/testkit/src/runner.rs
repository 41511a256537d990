//! Lists the tests, and runs each by starting the test program again.

use std::io::{Read, Seek};
use std::process::{Command, Stdio, exit};
use std::time::{Duration, Instant};
use std::{env, fmt, io, thread};

use libtest_mimic::{Arguments, Trial};
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::UnshareFlags;

use crate::cgroup::ScratchCgroup;
use crate::{Need, sandbox, sys};

/// The first argument of a child, followed by the test's name.
const ENTER: &str = "--testkit-enter";
/// The same for process 1 of a test's PID namespace.
const INIT: &str = "--testkit-init";

/// A test that runs in namespaces of its own. It fails by panicking.
pub struct Test {
    name: String,
    needs: Vec<Need>,
    body: Box<dyn FnOnce() + Send>,
}

impl fmt::Debug for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Test {
    /// A test that needs a private mount namespace and nothing else.
    pub fn new(name: impl Into<String>, body: impl FnOnce() + Send + 'static) -> Self {
        Self { name: name.into(), needs: vec![Need::Namespaces], body: Box::new(body) }
    }

    /// Adds a need.
    #[must_use]
    pub fn needs(mut self, need: Need) -> Self {
        self.needs.push(need);
        self
    }

    /// The name of `function` in `module`, less the crate's name.
    pub fn name_in(module: &str, function: &str) -> String {
        module.split("::").skip(1).chain([function]).collect::<Vec<_>>().join("::")
    }

    fn into_trial(self, nocapture: bool) -> Trial {
        let unmet = self.needs.iter().filter_map(|need| Some((*need, need.check().err()?)));
        let Some((need, reason)) = unmet.min_by_key(|(need, _)| !need.is_required()) else {
            let Self { name, needs, .. } = self;
            return Trial::test(name.clone(), move || Ok(supervise(&name, &needs, nocapture)?));
        };
        let why = format!("needs {}: {reason}", need.name());
        let trial = Trial::test(self.name, {
            let why = why.clone();
            move || Err(why.into())
        });
        if need.is_required() { trial } else { trial.with_kind(why).with_ignored_flag(true) }
    }

    fn run_here(self, stage: &str) -> io::Result<i32> {
        if stage == INIT {
            sandbox::mount_proc()?;
        } else {
            sandbox::enter()?;
        }
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if stage == ENTER && self.needs.iter().any(|need| matches!(need, Need::PidNamespace)) {
            let program = env::current_exe()?;
            sys::unshare(UnshareFlags::NEWPID)?;
            return Ok(Command::new(program)
                .args([INIT, &self.name])
                .status()?
                .code()
                .unwrap_or(1));
        }
        (self.body)();
        Ok(0)
    }
}

/// The empty tests that show whether the machine allows a kind of namespace.
fn probes() -> [Test; 3] {
    [
        Test::new(Need::Namespaces.name(), || ()),
        Test::new(Need::PidNamespace.name(), || ()).needs(Need::PidNamespace),
        Test::new(Need::UserNamespace.name(), || {
            sys::unshare(UnshareFlags::NEWUSER).unwrap_or_else(|error| {
                eprintln!("{error}");
                exit(1)
            })
        }),
    ]
}

pub(crate) fn try_out(need: Need) -> Result<(), String> {
    supervise(need.name(), &[], false)
        .map_err(|output| output.lines().last().unwrap_or_default().to_owned())
}

fn supervise(name: &str, needs: &[Need], nocapture: bool) -> Result<(), String> {
    let contained = needs.iter().any(|need| matches!(need, Need::Container | Need::Controller(_)));
    let cgroup = contained.then(ScratchCgroup::create).transpose();
    let cgroup = cgroup.map_err(|error| format!("cannot make a scratch cgroup: {error}"))?;
    let result = run_child(name, cgroup.as_ref(), nocapture);
    let removed = cgroup.map_or(Ok(()), ScratchCgroup::remove);
    result.map_err(|error| format!("cannot run the test: {error}"))??;
    removed.map_err(|error| format!("cannot remove the scratch cgroup: {error}"))
}

fn run_child(
    name: &str,
    cgroup: Option<&ScratchCgroup>,
    nocapture: bool,
) -> io::Result<Result<(), String>> {
    let scratch = tempfile::Builder::new().prefix("nk").tempdir()?;
    let mut log = tempfile::tempfile()?;
    let mut command = Command::new(env::current_exe()?);
    command.args([ENTER, name]).stdin(Stdio::null());
    command.env(sandbox::SCRATCH, scratch.path().canonicalize()?);
    command.envs(cgroup.map(|cgroup| (sandbox::CGROUP, &cgroup.path)));
    if !nocapture {
        command.stdout(log.try_clone()?).stderr(log.try_clone()?);
    }
    let mut child = command.spawn()?;
    let limit = Duration::from_secs(crate::count_from_env("NODEKIT_TEST_SECONDS", 300));
    let started = Instant::now();
    let ending = loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(Ok(())),
            Some(status) => break status.to_string(),
            None if started.elapsed() > limit => {
                child.kill()?;
                break format!("killed after {limit:?} (NODEKIT_TEST_SECONDS)");
            }
            None => thread::sleep((started.elapsed() / 8).min(Duration::from_millis(100))),
        }
    };
    let mut output = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut output)?;
    Ok(Err(format!("{ending}\n{}", String::from_utf8_lossy(&output))))
}

/// The `main` of a test program.
pub fn main(tests: impl IntoIterator<Item = Test>) -> ! {
    let words: Vec<String> = env::args().collect();
    if let [_, stage, name] = &words[..]
        && [ENTER, INIT].contains(&stage.as_str())
    {
        let test = probes().into_iter().chain(tests).find(|test| test.name == *name);
        exit(test.expect("no such test").run_here(stage).unwrap_or_else(|error| {
            eprintln!("cannot set up the namespaces: {error}");
            1
        }));
    }
    let arguments = Arguments::from_args();
    let trials = tests.into_iter().map(|test| test.into_trial(arguments.nocapture));
    libtest_mimic::run(&arguments, trials.collect()).exit()
}
