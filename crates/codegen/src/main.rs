//! Turns `proto/` into Rust. Run it from the top of the repository, with `make proto`.
//!
//! `proto/stratalog/v1` goes to `crates/api/src/generated`, and each `proto/stratalog/internal/NAME`
//! to `crates/NAME/src/generated`. Rust sees a field of type `Batch` as `repeated bytes`, which is
//! the same on the wire, so that records travel without being decoded.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use prost_build::{Config, Module};
use prost_types::DescriptorProto;
use prost_types::field_descriptor_proto::{Label, Type};
use protox::Compiler;

const PUBLIC_PACKAGE: &str = "stratalog.v1";
const BATCH_TYPE: &str = ".stratalog.v1.Batch";

/// The packages that others import, and where their Rust types live.
const IMPORTABLE: [(&str, &str); 2] = [
    (PUBLIC_PACKAGE, "::stratalog_api::v1"),
    ("stratalog.internal.engine", "::stratalog_engine::stored"),
];

fn main() -> Result<()> {
    let public = generate(PUBLIC_PACKAGE, "api")?;
    write(
        "api",
        "descriptors.bin",
        &public.encode_file_descriptor_set(),
    )?;

    let internal = Path::new("proto/stratalog/internal");
    for folder in entries(internal)? {
        let name = folder.strip_prefix(internal)?.to_string_lossy();
        generate(&format!("stratalog.internal.{name}"), &name)?;
    }
    Ok(())
}

/// Writes the Rust code of `package` into a crate, and returns the package as its files define it.
fn generate(package: &str, crate_name: &str) -> Result<Compiler> {
    let mut sources = entries(&Path::new("proto").join(package.replace('.', "/")))?;
    sources.retain(|path| path.extension().is_some_and(|ending| ending == "proto"));
    let mut compiler = Compiler::new(["proto"])?;
    compiler
        .include_imports(true)
        .include_source_info(true)
        .open_files(sources)
        // Only the debug form names the file and line.
        .map_err(|error| anyhow!("{error:?}"))?;

    let mut files = Vec::new();
    for mut file in compiler.file_descriptor_set().file {
        file.message_type
            .iter_mut()
            .try_for_each(keep_batches_encoded)?;
        let locations = file
            .source_code_info
            .iter_mut()
            .flat_map(|info| &mut info.location);
        for comment in locations.filter_map(|location| location.leading_comments.as_mut()) {
            *comment = fence_examples(comment);
        }
        files.push((Module::from_protobuf_package_name(file.package()), file));
    }

    let mut config = Config::new();
    config
        .bytes(["."])
        .btree_map(["."])
        .service_generator(tonic_prost_build::configure().service_generator());
    for (imported, rust_path) in IMPORTABLE {
        if imported != package {
            config.extern_path(format!(".{imported}"), rust_path);
        }
    }
    let code = config
        .generate(files)?
        .remove(&Module::from_protobuf_package_name(package))
        .with_context(|| format!("no file declares `package {package};`"))?;
    write(crate_name, &format!("{package}.rs"), code.as_bytes())?;
    Ok(compiler)
}

/// Makes each `Batch` field `repeated bytes`. A message field that is sent twice merges, and so
/// does the concatenation of its parts; a plain `bytes` field would keep only the last.
fn keep_batches_encoded(message: &mut DescriptorProto) -> Result<()> {
    let message_name = message.name().to_owned();
    for field in &mut message.field {
        if field.type_name() == BATCH_TYPE {
            ensure!(
                field.oneof_index.is_none() && field.label() != Label::Repeated,
                "{message_name}.{}: a Batch cannot be optional, repeated or in a oneof; wrap it in a message",
                field.name()
            );
            field.type_name = None;
            field.set_type(Type::Bytes);
            field.set_label(Label::Repeated);
        }
    }
    message
        .nested_type
        .iter_mut()
        .try_for_each(keep_batches_encoded)
}

/// Marks a comment's indented paragraphs as text, since rustdoc would run them as Rust.
fn fence_examples(comment: &str) -> String {
    let fence = |paragraph: &str| match paragraph.starts_with("     ") {
        true => format!(" ```text\n{}\n ```\n", paragraph.trim_end()),
        false => paragraph.to_owned(),
    };
    Vec::from_iter(comment.split("\n\n").map(fence)).join("\n\n")
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)
        .with_context(|| format!("cannot list {}", folder.display()))?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// Leaves an unchanged file alone, so that cargo rebuilds nothing.
fn write(crate_name: &str, file_name: &str, contents: &[u8]) -> Result<()> {
    let folder = PathBuf::from(format!("crates/{crate_name}/src/generated"));
    let path = folder.join(file_name);
    if !fs::read(&path).is_ok_and(|old| old == contents) {
        fs::create_dir_all(folder)?;
        fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
