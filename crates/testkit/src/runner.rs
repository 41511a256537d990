//! Lists the tests, and runs each by starting the test program again.

use std::process::{Command, exit};
use std::{env, fmt, io, thread};

use libtest_mimic::{Arguments, Trial};
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::UnshareFlags;

use crate::child::{ENTER, supervise};
use crate::loops::Detach;
use crate::{Need, node, sandbox, sys};

/// The first argument of process 1 of a test's PID namespace, followed by the test's name.
const INIT: &str = "--testkit-init";
/// The same for the child of a node's process 1, which runs the test itself.
const ON_NODE: &str = "--testkit-on-node";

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
        let on_node = self.needs.iter().any(|need| matches!(need, Need::Node));
        let as_init = self.needs.iter().any(|need| matches!(need, Need::PidNamespace));
        let program = env::current_exe()?;
        let next = |stage: &str| {
            let mut command = Command::new(&program);
            command.args([stage, &self.name]);
            command
        };
        match stage {
            ENTER => sandbox::enter()?,
            INIT => sandbox::mount_proc()?,
            _ => {}
        }
        set_parent_process_death_signal(Some(Signal::KILL))?;
        match stage {
            ENTER if on_node => {
                node::leave_root_cgroup()?;
                let _detach = Detach;
                // On a thread, so that this one can still run losetup afterwards.
                thread::scope(|scope| scope.spawn(|| run_as_init(&mut next(INIT))).join().unwrap())
            }
            ENTER if as_init => run_as_init(&mut next(INIT)),
            INIT if on_node => node::set_up().and_then(|()| node::reap_while(&mut next(ON_NODE))),
            _ => {
                (self.body)();
                Ok(0)
            }
        }
    }
}

/// Runs `command` as process 1 of a new PID namespace, after which this thread can start no other.
fn run_as_init(command: &mut Command) -> io::Result<i32> {
    sys::unshare(UnshareFlags::NEWPID)?;
    Ok(command.status()?.code().unwrap_or(1))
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

/// The `main` of a test program.
pub fn main(tests: impl IntoIterator<Item = Test>) -> ! {
    let words: Vec<String> = env::args().collect();
    if let [_, stage, name] = &words[..]
        && [ENTER, INIT, ON_NODE].contains(&stage.as_str())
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
