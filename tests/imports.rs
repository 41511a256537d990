//! Checks that the modules of each crate do not import each other in a cycle.
//!
//! A module depends on the module that defines an item it names, whichever re-export the name goes
//! through. A `mod` line or a `pub use` is no dependency in itself. A directory counts as one module
//! to its siblings, so two directories may not import each other even through different files.
//! Test modules are ignored, and so are method calls, which name no module.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::visit::Visit;

/// The segments of a path as it is written, or of a module's path from the crate root.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    definitions: BTreeSet<String>,
    imports: Vec<(String, Segments)>,
    globs: Vec<Segments>,
    /// Every path that the module's code or its private `use` lines name.
    named: BTreeSet<Segments>,
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &syn::UseTree, private: bool) {
        let (item, alias) = match tree {
            syn::UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, private);
            }
            syn::UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.add_use(path.clone(), tree, private));
            }
            syn::UseTree::Glob(_) => return self.globs.push(path),
            syn::UseTree::Name(name) => (&name.ident, None),
            syn::UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if item != "self" {
            path.push(item.to_string());
        }
        if private {
            self.named.insert(path.clone());
        }
        self.imports.push((alias.unwrap_or_else(|| path[path.len() - 1].clone()), path));
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Vec::new(), &item.tree, matches!(item.vis, syn::Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Segments =
            path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        // A lone lower-case name is most often a variable. If it is imported, its `use` line counts.
        if segments.len() > 1 || segments[0].starts_with(char::is_uppercase) {
            self.named.insert(segments);
        }
        syn::visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words: Vec<_> =
            text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':').collect();
        let paths = words.iter().filter(|word| word.contains("::"));
        self.named.extend(paths.map(|path| path.split("::").map(String::from).collect()));
        // A macro such as `bitflags!` defines the types that it is given.
        let types = words.windows(2).filter(|pair| ["struct", "enum"].contains(&pair[0]));
        self.definitions.extend(types.map(|pair| pair[1].to_owned()));
        self.visit_path(&call.path);
    }
}

fn defined_name(item: &syn::Item) -> Option<&syn::Ident> {
    match item {
        syn::Item::Const(item) => Some(&item.ident),
        syn::Item::Enum(item) => Some(&item.ident),
        syn::Item::Fn(item) => Some(&item.sig.ident),
        syn::Item::Macro(item) => item.ident.as_ref(),
        syn::Item::Static(item) => Some(&item.ident),
        syn::Item::Struct(item) => Some(&item.ident),
        syn::Item::Trait(item) => Some(&item.ident),
        syn::Item::Type(item) => Some(&item.ident),
        syn::Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}

fn is_for_tests(module: &syn::ItemMod) -> bool {
    let mut lists = module.attrs.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

/// Parses the one of the two files that exists.
fn parse_either(first: PathBuf, second: PathBuf) -> Vec<syn::Item> {
    let file = if first.exists() { first } else { second };
    let text = std::fs::read_to_string(&file).unwrap_or_else(|error| panic!("{file:?}: {error}"));
    syn::parse_file(&text).unwrap_or_else(|error| panic!("{file:?}: {error}")).items
}

enum Resolved {
    Module(Segments),
    ItemIn(Segments),
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn add(&mut self, path: Segments, directory: &Path, items: &[syn::Item]) {
        let mut module = Module::default();
        for item in items {
            match item {
                syn::Item::Mod(child) if is_for_tests(child) => {}
                syn::Item::Mod(child) => {
                    let name = child.ident.to_string();
                    let below = directory.join(&name);
                    let items = match &child.content {
                        Some((_, items)) => items.clone(),
                        None => parse_either(below.with_extension("rs"), below.join("mod.rs")),
                    };
                    self.add([path.as_slice(), &[name]].concat(), &below, &items);
                }
                _ => {
                    module.definitions.extend(defined_name(item).map(ToString::to_string));
                    module.visit_item(item);
                }
            }
        }
        self.0.insert(path, module);
    }

    /// Finds what `path` names in module `from`. It is `None` if that is not in this crate.
    fn resolve(&self, from: &[String], path: &[String], depth: u8) -> Option<Resolved> {
        let mut current = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => current.clear(),
                "self" => {}
                "super" => drop(current.pop()),
                _ => match self.look_up(
                    &current,
                    name,
                    index + 1 == path.len(),
                    depth.checked_sub(1)?,
                )? {
                    Resolved::Module(module) => current = module,
                    item => return Some(item),
                },
            }
        }
        Some(Resolved::Module(current))
    }

    fn look_up(&self, within: &[String], name: &str, last: bool, depth: u8) -> Option<Resolved> {
        let module = &self.0[within];
        let child = [within, &[name.to_owned()]].concat();
        let child = self.0.contains_key(&child).then_some(Resolved::Module(child));
        // A function can have its module's name, and only the last segment can be a function.
        if child.is_some() && !last {
            return child;
        }
        if module.definitions.contains(name) {
            return Some(Resolved::ItemIn(within.to_vec()));
        }
        let imports =
            module.imports.iter().filter(|(alias, _)| alias == name).map(|(_, path)| path.clone());
        let globs = module.globs.iter().map(|glob| [glob.as_slice(), &[name.to_owned()]].concat());
        imports.chain(globs).find_map(|path| self.resolve(within, &path, depth)).or(child)
    }

    /// The dependencies between siblings, or between a parent and a child, each with one example.
    fn dependencies(&self) -> BTreeMap<(Node, Node), String> {
        let mut found = BTreeMap::new();
        for (from, module) in &self.0 {
            for path in &module.named {
                let Some(Resolved::ItemIn(to)) = self.resolve(from, path, 6) else { continue };
                if *from != to {
                    let common = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                    let node = |module: &Segments| {
                        (module[..common].to_vec(), module.get(common).cloned())
                    };
                    let example =
                        format!("{} names {} of {}", show(from), path.join("::"), show(&to));
                    found.entry((node(from), node(&to))).or_insert(example);
                }
            }
        }
        found
    }
}

/// A child of a module with all that is below it, or with `None` the module's own code.
type Node = (Segments, Option<String>);

fn show(module: &[String]) -> String {
    module.iter().fold("crate".to_owned(), |path, name| path + "::" + name)
}

/// Describes each import that is part of a cycle in the crate whose source is in `source`.
fn imports_in_cycles(source: &Path) -> Vec<String> {
    let mut modules = Crate::default();
    modules.add(Vec::new(), source, &parse_either(source.join("lib.rs"), source.join("main.rs")));
    let dependencies = modules.dependencies();
    let reaches = |start: &Node, goal: &Node| {
        let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
        while let Some(node) = pending.pop() {
            if seen.insert(node) {
                pending
                    .extend(dependencies.keys().filter(|(from, _)| from == node).map(|(_, to)| to));
            }
        }
        seen.contains(goal)
    };
    let in_cycles = dependencies.iter().filter(|((from, to), _)| reaches(to, from));
    in_cycles.map(|(_, example)| example.clone()).collect()
}

#[test]
fn no_crate_has_an_import_cycle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let crates = std::fs::read_dir(root.join("crates")).unwrap().map(|entry| entry.unwrap().path());
    let mut found = Vec::new();
    for directory in
        crates.chain(["csi", "rclone"].map(|it| root.join(format!("examples/{it}-plugin"))))
    {
        let name = directory.file_name().unwrap().display();
        found.extend(
            imports_in_cycles(&directory.join("src"))
                .iter()
                .map(|import| format!("{name}: {import}")),
        );
    }
    assert!(found.is_empty(), "these imports form cycles:\n{}", found.join("\n"));
}

#[test]
fn cycles_are_found() {
    let count = |text: &str| {
        let source = tempfile::tempdir().unwrap();
        std::fs::write(source.path().join("lib.rs"), text).unwrap();
        imports_in_cycles(source.path()).len()
    };
    let one_way = "pub use a::A; mod a { pub struct A(crate::b::B); }";
    assert_eq!(count(&format!("{one_way} mod b {{ pub struct B; }}")), 0);
    assert_eq!(count(&format!("{one_way} mod b {{ use crate::A; pub struct B; }}")), 2);
    assert_eq!(count(&format!("{one_way} mod b {{ use super::*; pub struct B(Box<A>); }}")), 2);
    assert_eq!(count(&format!("{one_way} mod b {{ pub struct B; m!(crate::a::A); }}")), 2);
    assert_eq!(count(&format!("{one_way} mod b {{ pub struct B; mod c {{ use crate::A; }} }}")), 2);
    assert_eq!(
        count(&format!(
            "{one_way} mod b {{ pub struct B; #[cfg(test)] mod c {{ use crate::A; }} }}"
        )),
        0
    );
    assert_eq!(
        count("struct Parent(child::Child); mod child { use super::Parent; pub struct Child; }"),
        2
    );
}
