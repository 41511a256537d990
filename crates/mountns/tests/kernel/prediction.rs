//! Random histories of mounts and namespaces, each step predicted and then compared with the kernel.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mountns::{MountId, MountStatus, MountTable, Prediction, Predictor, Verdict};
use rustix::mount::{self, MountFlags, MountPropagationFlags as Type, UnmountFlags};
use testkit::{Namespace, Rng, Test, count_from_env, tmpfs};

use crate::support::at;

pub fn tests() -> Vec<Test> {
    testkit::tests![predictions_match_the_kernel]
}

#[derive(Debug)]
enum Step {
    Mount(PathBuf),
    Bind(PathBuf, PathBuf),
    RecursiveBind(PathBuf, PathBuf),
    Make(PathBuf, Type),
    Unmount(PathBuf),
    CopyNamespace,
    EndNamespace,
}

/// How often each kind of case came up, to show that the histories are not all trivial.
#[derive(Debug, Default)]
struct Seen {
    events: usize,
    copies: usize,
    hidden_copies: usize,
    propagated_unmounts: usize,
    unknown_from_two_tables: usize,
    causes: BTreeSet<&'static str>,
}

struct History {
    namespaces: Vec<Namespace>,
    seed: u64,
    rng: Rng,
    history: Vec<(usize, Step)>,
}

fn ids(table: &MountTable) -> BTreeSet<MountId> {
    table.iter().map(|mount| mount.id()).collect()
}

impl History {
    fn tables(&self) -> Vec<MountTable> {
        self.namespaces.iter().map(|ns| MountTable::of_process(ns.pid()).unwrap()).collect()
    }

    fn path(&mut self) -> PathBuf {
        let depth = [0, 1, 1, 1, 2, 2, 2, 3][self.rng.usize(..8)];
        (0..depth).fold(at("top"), |path, _| path.join(["a", "b", "c"][self.rng.usize(..5) % 3]))
    }

    fn step(&mut self, table: &MountTable) -> Step {
        let ours = table.iter().filter(|mount| mount.mount_point().starts_with(at("top")));
        let visible: Vec<_> = ours.filter(|mount| mount.covered_by().is_none()).collect();
        let point = self.rng.choice(visible).map(|mount| mount.mount_point().to_owned());
        let types = [Type::SHARED, Type::SHARED, Type::SHARED, Type::DOWNSTREAM, Type::DOWNSTREAM];
        let to = self.rng.choice([&types[..], &types, &[Type::PRIVATE, Type::UNBINDABLE]].concat());
        let to = to.unwrap() | if self.rng.bool() { Type::REC } else { Type::empty() };
        match (self.rng.usize(..20), point) {
            (0..3, _) => Step::Bind(self.path(), self.path()),
            (3..6, _) => Step::RecursiveBind(self.path(), self.path()),
            (6..11, Some(point)) => Step::Make(point, to),
            (11..14, Some(point)) if point != at("top") => Step::Unmount(point),
            (14..16, _) if self.namespaces.len() < 4 => Step::CopyNamespace,
            (16, _) if self.namespaces.len() > 2 => Step::EndNamespace,
            _ => Step::Mount(self.path()),
        }
    }

    fn advance(&mut self, before: Vec<MountTable>, seen: &mut Seen) {
        let here = self.rng.usize(..self.namespaces.len());
        let step = self.step(&before[here]);
        self.history.push((here, step));
        let (predictor, table) = (Predictor::new(&before), &before[here]);
        let namespace = &self.namespaces[here];
        let attach = |paths: &[&Path], call: &(dyn Fn() -> rustix::io::Result<()> + Sync)| {
            namespace.run(|| {
                for path in paths {
                    std::fs::create_dir_all(path).unwrap();
                    assert_eq!(
                        MountStatus::of(path).unwrap().id(),
                        table.holding(path).unwrap().id()
                    );
                }
                call()
            })
        };
        match &self.history.last().unwrap().1 {
            Step::Mount(target) => {
                attach(&[target], &|| {
                    mount::mount("t", target, "tmpfs", MountFlags::empty(), None)
                })
                .unwrap();
                self.check_mount(
                    &before,
                    &predictor.mount(table, target).unwrap(),
                    (here, target),
                    seen,
                );
            }
            Step::Bind(source, target) => {
                match attach(&[source, target], &|| mount::mount_bind(source, target)) {
                    Ok(()) => self.check_mount(
                        &before,
                        &predictor.mount(table, target).unwrap(),
                        (here, target),
                        seen,
                    ),
                    Err(_) => assert!(table.holding(source).unwrap().propagation().is_unbindable()),
                }
            }
            Step::RecursiveBind(source, target) => match predictor
                .recursive_bind(table, source, target)
            {
                Ok(prediction) if prediction.mount_count() > 150 => {}
                prediction => {
                    let result =
                        attach(&[source, target], &|| mount::mount_bind_recursive(source, target));
                    assert_eq!(result.is_ok(), prediction.is_ok());
                    prediction
                        .iter()
                        .for_each(|made| self.check_mount(&before, made, (here, target), seen));
                }
            },
            Step::Make(point, to) => namespace.run(|| mount::mount_change(point, *to)).unwrap(),
            Step::Unmount(point) => {
                let is_leaf = table.mounted_at(point).unwrap().children().next().is_none();
                let flags = if is_leaf { UnmountFlags::empty() } else { UnmountFlags::DETACH };
                namespace.run(|| mount::unmount(point, flags)).unwrap();
                self.check_unmount(&before, &predictor.unmount(table, point).unwrap(), here, seen);
            }
            Step::CopyNamespace => self.namespaces.push(namespace.run(Namespace::copy)),
            Step::EndNamespace => drop(self.namespaces.remove(here)),
        }
    }

    fn check_mount(
        &self,
        before: &[MountTable],
        prediction: &Prediction<'_>,
        (here, target): (usize, &Path),
        seen: &mut Seen,
    ) {
        assert!(prediction.uncertain().is_empty());
        let (after, predictor, mut made) = (self.tables(), Predictor::new(before), 0);
        for ((old, new), namespace) in before.iter().zip(&after).zip(&self.namespaces) {
            let came = &ids(new) - &ids(old);
            made += came.len();
            let tops =
                new.iter().filter(|m| came.contains(&m.id()) && !came.contains(&m.parent_id()));
            let leads_to = |path: &Path| MountStatus::of(path).ok().map(|status| status.id());
            let actual: BTreeSet<_> = namespace.run(|| {
                tops.map(|m| {
                    (m.parent_id(), m.mount_point(), leads_to(m.mount_point()) == Some(m.id()))
                })
                .collect()
            });
            let points = prediction.mount_points_in(old);
            assert_eq!(
                BTreeSet::from_iter(points.map(|p| (
                    p.mount().id(),
                    p.path(),
                    p.visible() == Verdict::Yes
                ))),
                actual
            );

            let visible: BTreeSet<_> =
                actual.iter().filter(|(.., shows)| *shows).map(|(_, path, _)| *path).collect();
            let reach = predictor.reach(&before[here], target, old);
            assert_eq!(reach.verdict(), Verdict::from(!visible.is_empty()), "{reach}");
            assert_eq!(BTreeSet::from_iter(reach.appears_at()), visible);
            seen.causes.extend(reach.finding().map(|finding| finding.code()));
            seen.hidden_copies += actual.len() - visible.len();

            // With fewer tables it may not know, but it is never wrong.
            let from_two = before[here].reach(target, &old.clone());
            assert!(
                [reach.verdict(), Verdict::Unknown].contains(&from_two.verdict()),
                "{from_two}"
            );
            assert!(from_two.appears_at().all(|path| visible.contains(path)), "{from_two}");
            seen.unknown_from_two_tables += usize::from(from_two.verdict() == Verdict::Unknown);
            if !std::ptr::eq(old, &before[here]) && !actual.is_empty() {
                assert_eq!(before[here].reach_out(target).verdict(), Verdict::Unknown);
            }
        }
        assert_eq!(prediction.mount_count(), made);
        seen.events += 1;
        seen.copies += prediction.mount_points().len() - 1;
    }

    fn check_unmount(
        &self,
        before: &[MountTable],
        prediction: &Prediction<'_>,
        here: usize,
        seen: &mut Seen,
    ) {
        assert!(prediction.uncertain().is_empty());
        for (old, new) in before.iter().zip(self.tables()) {
            let predicted = prediction.mount_points_in(old).map(|point| point.mount().id());
            assert_eq!(BTreeSet::from_iter(predicted), &ids(old) - &ids(&new));
        }
        seen.events += 1;
        seen.propagated_unmounts +=
            prediction.mount_count() - prediction.mount_points_in(&before[here]).count();
    }
}

impl Drop for History {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}: {:?}\n{:#?}", self.seed, self.history, self.tables());
        }
    }
}

fn predictions_match_the_kernel() {
    let mut seen = Seen::default();
    let first_seed = count_from_env("NODEKIT_SEED", 0);
    for seed in first_seed..first_seed + count_from_env("NODEKIT_SEQUENCES", 300) {
        let mut history = History {
            namespaces: vec![Namespace::copy()],
            seed,
            rng: Rng::with_seed(seed),
            history: vec![],
        };
        let first = if seed % 8 == 0 { Type::PRIVATE } else { Type::SHARED };
        history.namespaces[0].run(|| mount::mount_change(tmpfs("top"), first)).unwrap();
        // A chain of masters through several namespaces is too rare to leave to chance.
        for _ in 0..if seed % 4 == 1 { 2 } else { 0 } {
            let next = history.namespaces.last().unwrap().run(Namespace::copy);
            for to in [Type::DOWNSTREAM, Type::SHARED] {
                next.run(|| mount::mount_change(at("top"), to)).unwrap();
            }
            history.namespaces.push(next);
        }
        for _ in 0..20 {
            let tables = history.tables();
            if tables.iter().map(MountTable::len).sum::<usize>() > 600 {
                break;
            }
            history.advance(tables, &mut seen);
        }
    }
    println!("{seen:?}");
    let counts =
        [seen.copies, seen.hidden_copies, seen.propagated_unmounts, seen.unknown_from_two_tables];
    assert!(counts.iter().all(|count| *count > 0), "{seen:?}");
    assert_eq!(seen.causes.len(), 5, "{seen:?}");
}
