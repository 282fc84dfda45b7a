use std::{error::Error, fs};

const FACT_TYPES: &str = "Facts ProbeFault Cpu Socket Core Memory NumaNode Dmi Nic Disk \
                          InfinibandPort PciGpu Nvml Gpu NvLink MigSlice";
const TYPES_WITH_SECRETS: &str = "EnrollRequest Membership User";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=muster");
    let mut files = fs::read_dir("muster/v1")?
        .map(|entry| entry.map(|entry| entry.path()))
        .collect::<Result<Vec<_>, _>>()?;
    files.sort();

    let qualified = |name| format!(".muster.v1.{name}");
    let mut builder = tonic_prost_build::configure()
        .bytes(qualified("Blob"))
        .skip_debug(TYPES_WITH_SECRETS.split(' ').map(qualified));
    for name in FACT_TYPES.split_whitespace() {
        builder = builder.message_attribute(
            qualified(name),
            "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]",
        );
    }
    builder.compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
