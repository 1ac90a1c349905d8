//! Holds the source to the table of modules in `docs/architecture.md`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Item, UseTree, Visibility, visit::Visit};

const PURE: [&str; 7] = ["model", "zab", "consensus", "state", "snapshot", "replica", "frame"];
const IMPURE: [&str; 12] = [
    "tokio",
    "getrandom",
    "fastrand::Rng::new",
    "std::env",
    "std::fs",
    "std::net::Tcp",
    "std::process",
    "std::thread",
    "std::time::Instant",
    "std::time::SystemTime",
    "std::collections::HashMap",
    "std::collections::HashSet",
];
const WITHOUT_CYCLES: [&str; 7] =
    ["consensus", "limits", "node", "replica", "snapshot", "storage", "takeover"];

/// What one file declares, what it re-exports, and the other paths that it names.
#[derive(Default)]
struct Source {
    declared: BTreeSet<String>,
    exports: Vec<String>,
    paths: Vec<String>,
}

fn paths_in(tree: &UseTree) -> Vec<String> {
    match tree {
        UseTree::Path(path) => {
            paths_in(&path.tree).iter().map(|rest| format!("{}::{rest}", path.ident)).collect()
        }
        UseTree::Group(group) => group.items.iter().flat_map(paths_in).collect(),
        UseTree::Name(name) => vec![name.ident.to_string()],
        UseTree::Rename(name) => vec![name.ident.to_string()],
        UseTree::Glob(_) => vec!["*".into()],
    }
}

impl Visit<'_> for Source {
    fn visit_item(&mut self, item: &Item) {
        let name = match item {
            Item::Use(it) if matches!(it.vis, Visibility::Inherited) => {
                return self.paths.extend(paths_in(&it.tree));
            }
            Item::Use(it) => return self.exports.extend(paths_in(&it.tree)),
            Item::Mod(it) if it.ident == "tests" => return,
            Item::Mod(it) if it.content.is_some() => return,
            Item::Const(it) => Some(&it.ident),
            Item::Enum(it) => Some(&it.ident),
            Item::Fn(it) => Some(&it.sig.ident),
            Item::Struct(it) => Some(&it.ident),
            Item::Trait(it) => Some(&it.ident),
            Item::Type(it) => Some(&it.ident),
            _ => None,
        };
        self.declared.extend(name.map(ToString::to_string));
        syn::visit::visit_item(self, item);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        let names: Vec<_> = path.segments.iter().map(|it| it.ident.to_string()).collect();
        self.paths.extend((names.len() > 1).then(|| names.join("::")));
        syn::visit::visit_path(self, path);
    }
}

/// Each file, by the path of its module, such as `crate::zab::leader`.
struct Sources(BTreeMap<String, Source>);

impl Sources {
    fn read() -> Sources {
        let mut sources = Sources(BTreeMap::new());
        sources.add("crate", &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
        sources
    }

    fn add(&mut self, parent: &str, directory: &Path) {
        for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
            let module = match path.file_stem().unwrap().to_str().unwrap() {
                "lib" | "main" | "tests" => continue,
                "mod" => parent.into(),
                name => format!("{parent}::{name}"),
            };
            if path.is_dir() {
                self.add(&module, &path);
            } else if path.extension().is_some_and(|it| it == "rs") {
                let source = self.0.entry(module).or_default();
                source.visit_file(&syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap());
            }
        }
    }

    fn absolute(&self, module: &str, path: &str) -> String {
        match path.split_once("::") {
            Some(("super", rest)) => {
                self.absolute(module.rsplit_once("::").unwrap().0, &format!("self::{rest}"))
            }
            Some(("self", rest)) if rest.starts_with("super::") => self.absolute(module, rest),
            Some(("self", rest)) => format!("{module}::{rest}"),
            Some((child, _)) if self.0.contains_key(&format!("{module}::{child}")) => {
                format!("{module}::{path}")
            }
            _ => path.into(),
        }
    }

    /// Each file, with each absolute path that it names.
    fn mentions(&self) -> impl Iterator<Item = (&str, String)> {
        self.0.iter().flat_map(move |(module, source)| {
            source.paths.iter().map(move |path| (&**module, self.absolute(module, path)))
        })
    }

    /// The file that declares the item at an absolute `path`, behind any re-exports.
    fn home(&self, path: &str) -> Option<&str> {
        let (parent, name) = path.rsplit_once("::")?;
        if let Some((module, _)) = self.0.get_key_value(path) {
            return Some(module);
        }
        let Some((module, source)) = self.0.get_key_value(parent) else { return self.home(parent) };
        if name == "self" || source.declared.contains(name) {
            return Some(module);
        }
        let exports = source.exports.iter().chain(&source.paths).map(|it| it.replace('*', name));
        exports
            .filter(|it| it.ends_with(&format!("::{name}")))
            .find_map(|it| self.home(&self.absolute(module, &it)))
    }
}

fn top(path: &str) -> Option<&str> {
    path.strip_prefix("crate::")?.split("::").next()
}

#[test]
fn each_module_imports_exactly_what_the_architecture_page_says() {
    let page = include_str!("../docs/architecture.md");
    let rows = page.lines().skip_while(|line| !line.starts_with("| Module |")).skip(2);
    let mut documented = BTreeMap::new();
    for row in rows.take_while(|line| line.starts_with('|')) {
        let cells: Vec<_> = row.split('|').collect();
        let names = |cell: &'static str| cell.split('`').skip(1).step_by(2).map(String::from);
        let imports: BTreeSet<_> = names(cells[4]).collect();
        for name in &imports {
            assert!(documented.contains_key(name), "{} imports `{name}`, which is not above it", cells[1]);
        }
        documented.extend(names(cells[1]).map(|module| (module, imports.clone())));
    }

    let sources = Sources::read();
    let mut actual = BTreeMap::<String, BTreeSet<String>>::new();
    for (file, path) in sources.mentions() {
        let module = top(file).unwrap();
        let import = top(&path).filter(|other| ![module, "model", "crash"].contains(other));
        actual.entry(module.into()).or_default().extend(import.map(String::from));
    }
    for (module, imports) in &actual {
        assert_eq!(Some(imports), documented.get(module), "the imports of `{module}`");
    }
    assert!(actual.keys().eq(documented.keys()));
}

#[test]
fn the_pure_modules_have_no_sockets_files_clocks_or_ambient_randomness() {
    let sources = Sources::read();
    let impure: Vec<_> = sources
        .mentions()
        .filter(|(file, path)| {
            PURE.contains(&top(file).unwrap()) && IMPURE.iter().any(|it| path.starts_with(it))
        })
        .collect();
    assert_eq!(impure, []);
}

#[test]
fn the_files_in_the_middle_of_the_server_import_each_other_in_one_direction() {
    let sources = Sources::read();
    let mut edges: BTreeSet<_> = sources
        .mentions()
        .filter_map(|(file, path)| Some((file, sources.home(&path)?)))
        .filter(|(from, to)| from != to && WITHOUT_CYCLES.contains(&top(from).unwrap()))
        .collect();
    assert!(edges.contains(&("crate::replica::connections", "crate::replica::call")));

    // An edge is on no cycle if nothing leads to its start, or nothing leads on from its end.
    let is_linked = |edges: &BTreeSet<(&str, &str)>, (from, to): (&str, &str)| {
        edges.iter().any(|it| it.1 == from) && edges.iter().any(|it| it.0 == to)
    };
    while let Some(&edge) = edges.iter().find(|&&edge| !is_linked(&edges, edge)) {
        edges.remove(&edge);
    }
    assert_eq!(edges, BTreeSet::new());
}
