//! Checks that no two files, and no two sibling modules, of any crate import each other.
//!
//! Cargo already forbids circles between crates. Test code is left out, and a re-export does not count as an import: a
//! name is traced through it to the file that defines the name.

#![expect(clippy::unwrap_used, reason = "helpers of tests fail the test")]

use std::{collections::BTreeMap, fs, path::Path};

use petgraph::{Graph, algo::tarjan_scc};
use settle_testbed::tools::workspace;
use syn::{Item, ItemMod, ItemUse, UseTree, Visibility, visit::Visit};

/// A path such as `crate::apply::state`, or a module's own path below the crate's root, as its segments.
type Segments = Vec<String>;

/// What one source file refers to.
#[derive(Default)]
struct Module {
    /// The path that each `use` stands for, by the name that it brings into scope.
    uses: BTreeMap<String, Segments>,
    /// Every path in the file, apart from those that it only re-exports.
    paths: Vec<Segments>,
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree, is_re_export: bool) {
        let (original, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                self.add_use(path, &step.tree, is_re_export);
                return;
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(path.clone(), tree, is_re_export);
                }
                return;
            }
            UseTree::Name(leaf) => (leaf.ident.to_string(), leaf.ident.to_string()),
            UseTree::Rename(leaf) => (leaf.ident.to_string(), leaf.rename.to_string()),
            UseTree::Glob(_) => ("*".to_owned(), "*".to_owned()),
        };
        path.push(original);
        if !is_re_export {
            self.paths.push(path.clone());
        }
        self.uses.insert(name, path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_use(Vec::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_item_mod(&mut self, _inline_tests: &ItemMod) {}

    /// The path in `pub(super)` is no import.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }
}

/// The modules of one crate, by their paths.
#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    /// Reads the module at `path` and all below it, from a crate's `src` folder.
    fn read(&mut self, src: &Path, path: Segments) {
        let stem = src.join(path.join("/"));
        let candidates = [stem.join("lib.rs"), stem.join("mod.rs"), stem.with_extension("rs")];
        let text = candidates.iter().find_map(|file| fs::read_to_string(file).ok()).unwrap();
        let file = syn::parse_file(&text).unwrap();
        for item in &file.items {
            if let Item::Mod(child) = item
                && child.content.is_none()
                && !child.attrs.iter().any(|attribute| attribute.path().is_ident("cfg"))
            {
                self.read(src, [&path[..], &[child.ident.to_string()]].concat());
            }
        }
        self.0.entry(path).or_default().visit_file(&file);
    }

    /// Returns the module that defines what `path` names, as seen from the module `from`. For a name from another crate,
    /// that is the last module of this one that the path leads through.
    fn resolve(&self, from: &[String], path: &[String]) -> Segments {
        let Some((first, rest)) = path.split_first() else { return from.to_vec() };
        let child = [from, std::slice::from_ref(first)].concat();
        match (first.as_str(), self.0[from].uses.get(first)) {
            ("crate", _) => self.resolve(&[], rest),
            ("self", _) => self.resolve(from, rest),
            ("super", _) => self.resolve(&from[..from.len() - 1], rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            (_, Some(imported)) if imported[0] != *first => self.resolve(from, &[imported, rest].concat()),
            _ => from.to_vec(),
        }
    }

    /// Returns each group of files, and each group of sibling modules, that import each other.
    fn circles(&self) -> Vec<Vec<String>> {
        let mut edges = Vec::new();
        for (from, module) in &self.0 {
            for to in module.paths.iter().map(|path| self.resolve(from, path)).filter(|to| to != from) {
                edges.push((format!("file {}", from.join("::")), format!("file {}", to.join("::"))));
                if let Some(fork) = from.iter().zip(&to).position(|(a, b)| a != b) {
                    edges.push((from[..=fork].join("::"), to[..=fork].join("::")));
                }
            }
        }
        let mut graph = Graph::<String, ()>::new();
        let mut nodes = BTreeMap::new();
        for (from, to) in edges {
            let [from, to] =
                [from, to].map(|name| *nodes.entry(name.clone()).or_insert_with(|| graph.add_node(name)));
            graph.update_edge(from, to, ());
        }
        let groups = tarjan_scc(&graph).into_iter().filter(|group| group.len() > 1);
        groups.map(|group| group.into_iter().map(|node| graph[node].clone()).collect()).collect()
    }
}

fn circles_in(src: &Path) -> Vec<Vec<String>> {
    let mut modules = Crate::default();
    modules.read(src, Vec::new());
    modules.circles()
}

#[test]
fn no_crate_has_a_circle_of_imports() {
    for folder in fs::read_dir(workspace().join("crates")).unwrap() {
        let src = folder.unwrap().path().join("src");
        assert_eq!(circles_in(&src), Vec::<Vec<String>>::new(), "in {}", src.display());
    }
}

#[test]
fn a_circle_through_a_re_export_is_found() {
    let src = tempfile::tempdir().unwrap();
    let write = |name, text| fs::write(src.path().join(name), text).unwrap();
    write("lib.rs", "mod a; mod b; pub use a::A;");
    write("a.rs", "pub struct A(crate::b::B);");
    write("b.rs", "pub struct B;");
    assert_eq!(circles_in(src.path()).len(), 0);
    write("b.rs", "use crate::A; pub struct B(Option<Box<A>>);");
    assert_eq!(circles_in(src.path()).len(), 2);
}
