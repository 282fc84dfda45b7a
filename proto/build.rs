use std::{error::Error, fs};

/// Only agents and the control plane read these. Every other message is also JSON.
const WIRE_ONLY: [&str; 6] = [
    "agent.proto",
    "assignment.proto",
    "enroll.proto",
    "services.proto",
    "site.proto",
    "status.proto",
];
const TYPES_WITH_SECRETS: &str = "EnrollRequest Membership User NewCredential SetSecretRequest \
                                  CreateClusterRequest UpdateClusterRequest Output SignInLink \
                                  ImportMachinesRequest Services Accounting Slurmdbd \
                                  AccountingDatabase ClusterRecord";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=muster");
    let mut files = fs::read_dir("muster/v1")?
        .map(|entry| entry.map(|entry| entry.path()))
        .collect::<Result<Vec<_>, _>>()?;
    files.sort();
    let descriptors = protox::compile(files, ["."])?;

    let qualified = |name: &str| format!(".muster.v1.{name}");
    let mut builder = tonic_prost_build::configure()
        .bytes(qualified("Blob"))
        .btree_map(".muster.v1")
        .build_transport(false)
        .skip_debug(TYPES_WITH_SECRETS.split_whitespace().map(qualified));
    for file in &descriptors.file {
        if WIRE_ONLY.iter().any(|name| file.name() == format!("muster/v1/{name}")) {
            continue;
        }
        for message in &file.message_type {
            // Spelled out, because prost gives a field called `default` a method of that name.
            let name = message.name();
            let attributes = format!(
                "#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)] \
                 #[serde(default = \"<{name} as Default>::default\")]"
            );
            builder = builder.message_attribute(qualified(name), attributes);
        }
    }
    builder.compile_fds(descriptors)?;
    Ok(())
}
