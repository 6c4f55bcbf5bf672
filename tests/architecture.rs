//! Checks the import rules that `docs/architecture.md` states.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// Modules that every layer may import, and that import no layer.
const LEAVES: &[&str] = &["backoff", "cron", "proto", "sop", "tool_policy", "values"];

/// Each group may import only from the groups before it.
const FEATURE_GROUPS: &[&[&str]] = &[
    &["auth", "queue"],
    &["delivery", "output", "usage"],
    &["task"],
    &["flow", "goal", "quota", "sop"],
    &["schedule"],
    &["admin", "maintenance", "webhook"],
];

fn list_source_files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.with_extension("rs")];
    }
    let entries = fs::read_dir(path).unwrap();
    entries
        .flat_map(|entry| list_source_files(&entry.unwrap().path()))
        .collect()
}

/// Appends the absolute path of everything that `tree` imports.
fn collect_paths(tree: &syn::UseTree, mut prefix: Vec<String>, paths: &mut Vec<Vec<String>>) {
    match tree {
        syn::UseTree::Path(path) => {
            match path.ident.to_string().as_str() {
                "crate" => prefix.clear(),
                "super" => drop(prefix.pop()),
                name => prefix.push(name.into()),
            }
            collect_paths(&path.tree, prefix, paths);
        }
        syn::UseTree::Group(group) => {
            for item in &group.items {
                collect_paths(item, prefix.clone(), paths);
            }
        }
        syn::UseTree::Name(syn::UseName { ident })
        | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
            prefix.push(ident.to_string());
            paths.push(prefix);
        }
        syn::UseTree::Glob(_) => paths.push(prefix),
    }
}

/// Returns the modules directly under `parent` that the files of `parent/module` refer to.
fn find_imports(parent: &[&str], module: &str) -> BTreeSet<String> {
    let source_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut paths = Vec::new();
    for file in list_source_files(&source_directory.join(parent.join("/")).join(module)) {
        let relative_path = file
            .strip_prefix(&source_directory)
            .unwrap()
            .with_extension("");
        let segments = relative_path
            .iter()
            .map(|segment| segment.to_str().unwrap().to_owned());
        let module_path: Vec<_> = segments.filter(|segment| segment != "mod").collect();
        let source = fs::read_to_string(&file).unwrap();
        for item in syn::parse_file(&source).unwrap().items {
            if let syn::Item::Use(item) = item {
                collect_paths(&item.tree, module_path.clone(), &mut paths);
            }
        }
        // Qualified paths, which need no `use`.
        for suffix in source.split("crate::").skip(1) {
            let end = suffix
                .find(|c: char| !c.is_alphanumeric() && !"_:".contains(c))
                .unwrap();
            paths.push(suffix[..end].split("::").map(String::from).collect());
        }
    }
    paths
        .into_iter()
        .filter(|path| path.len() > parent.len() && path[..parent.len()] == *parent)
        .map(|path| path[parent.len()].clone())
        .filter(|name| !name.is_empty() && name != module)
        .collect()
}

#[track_caller]
fn assert_imports_within(parent: &[&str], module: &str, allowed: &[&str]) {
    let mut imports = find_imports(parent, module);
    imports.retain(|name| !allowed.contains(&name.as_str()));
    assert!(imports.is_empty(), "{module} may not import {imports:?}");
}

#[test]
fn import_scanner_finds_known_imports() {
    assert!(find_imports(&[], "tx").contains("model"));
    assert!(find_imports(&["handlers"], "goal").contains("task"));
}

#[test]
fn layers_import_only_lower_layers() {
    let layers = ["kv", "model", "tx", "handlers"];
    for (index, layer) in layers.iter().enumerate() {
        assert_imports_within(&[], layer, &[&layers[..index], LEAVES].concat());
    }
    assert_imports_within(&[], "kv", &[]);
    assert_imports_within(&[], "store", &["kv", "model"]);
    assert!(!find_imports(&[], "engine").contains("api"));
    for leaf in LEAVES {
        assert_imports_within(&[], leaf, LEAVES);
    }
}

#[test]
fn feature_directories_form_no_cycle() {
    for (index, group) in FEATURE_GROUPS.iter().enumerate() {
        for feature in *group {
            assert_imports_within(&["handlers"], feature, &FEATURE_GROUPS[..index].concat());
        }
    }
}
