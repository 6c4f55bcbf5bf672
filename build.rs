//! Generates the gRPC code from `proto/`. protox replaces protoc.

use std::{env, error::Error, fs, path::PathBuf};

/// Messages that carry a secret. `src/proto.rs` gives them a `Debug` that hides it.
const SECRET_MESSAGES: [&str; 10] = [
    "Lease",
    "ProgressRequest",
    "FinalizeRequest",
    "PauseRequest",
    "UsageReserveRequest",
    "UsageReportRequest",
    "AppendOutputRequest.Item",
    "ReceiveMessagesRequest",
    "SaveStepRequest",
    "TokenCreateResponse",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut files = fs::read_dir("proto/tasklease/v1")?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>, std::io::Error>>()?;
    files.sort();

    let mut compiler = protox::Compiler::new(["proto"])?;
    // Source info lets `grpcurl describe` show the comments.
    compiler
        .include_source_info(true)
        .include_imports(true)
        .open_files(files)?;

    let descriptors = PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(descriptors, compiler.encode_file_descriptor_set())?;

    let mut messages = tonic_prost_build::Config::new();
    messages
        .enable_type_names()
        .btree_map(["."])
        .skip_debug(SECRET_MESSAGES.map(|name| format!(".tasklease.v1.{name}")));
    // `skip_debug` also reaches the types nested in those messages.
    messages.enum_attribute(".tasklease.v1.ProgressRequest.intent", "#[derive(Debug)]");
    tonic_prost_build::configure()
        .build_client(false)
        .build_server(env::var_os("CARGO_FEATURE_SERVER").is_some())
        .codec_path("crate::api::request_limits::ItemLimitCodec")
        .compile_fds_with_config(compiler.file_descriptor_set(), messages)?;
    Ok(())
}
