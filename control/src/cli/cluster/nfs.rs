use muster_proto::v1::*;

use crate::{
    cli::{
        cell,
        changes::say,
        format::{Output, table},
    },
    client::{Link, call},
};

/// Clusters' folders on NFS exports. An export serves one project
#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each folder and whose it is, deleted clusters' too
    List(Output),
    /// Say that you have removed deleted clusters' folders, so that another project may use the export
    Release {
        #[arg(value_name = "SERVER:/PATH")]
        export: String,
    },
}

impl Command {
    pub async fn run(self, link: &Link) -> anyhow::Result<()> {
        match self {
            Self::List(output) => {
                let request = ListNfsFoldersRequest {};
                let list = call!(link, clusters_client::ClustersClient, list_nfs_folders, request)?;
                let row = |folder: NfsFolder| {
                    let deleted = if folder.cluster_deleted { " (deleted)" } else { "" };
                    vec![folder.export, folder.path, cell(folder.project), folder.cluster + deleted]
                };
                let header = ["EXPORT", "FOLDER", "PROJECT", "CLUSTER"];
                output
                    .print(&list.folders, || table(&header, list.folders.iter().cloned().map(row)))
            }
            Self::Release { export } => {
                let request = ReleaseNfsExportRequest { export };
                call!(link, clusters_client::ClustersClient, release_nfs_export, request).map(say)
            }
        }
    }
}
