//! What the tables of broken deployments start from: a healthy plugin, and a volume with a file.

use nodekit_orchestrators::kubernetes::{Cluster, Manifest, Volume};
use nodekit_orchestrators::node::eventually;
use nodekit_orchestrators::{example, rows};

pub struct Site {
    pub cluster: Cluster,
    /// The plugin's manifest as it is shipped.
    pub manifest: Manifest,
    /// An ext4 volume, whose PersistentVolume is `pv-db`.
    pub volume: Volume,
}

impl Site {
    pub fn start() -> Self {
        let cluster = Cluster::start(&[example::image()]);
        let manifest = cluster.example();
        cluster.deploy(&manifest);
        let volume = Volume::create(&cluster, "db", "ext4");
        let site = Self { cluster, manifest, volume };
        site.run("first");
        site.cluster.exec("first", "echo kept >/data/file");
        site.finish("first");
        site
    }

    /// Starts a pod with the volume.
    #[track_caller]
    pub fn run(&self, pod: &str) {
        self.cluster.run(&self.volume.pod(pod));
    }

    /// Checks that `pod` runs, has the volume's file and can write, and that the doctor is quiet.
    #[track_caller]
    pub fn assert_cured(&self, pod: &str) {
        self.cluster.wait_for_pod(pod);
        assert_eq!(
            self.cluster.exec(pod, "date >/data/date; sync /data/date; cat /data/file"),
            "kept\n"
        );
        rows::quiet();
    }

    /// Deletes `pod`, and waits until the plugin has detached the volume.
    #[track_caller]
    pub fn release(&self, pod: &str) {
        self.cluster.delete_pods(&[pod]);
        self.wait_until_detached();
    }

    #[track_caller]
    pub fn wait_until_detached(&self) {
        eventually("the volume is detached", || {
            let attached = testkit::loops::attached();
            if attached.is_empty() { Ok(()) } else { Err(attached.join(" ")) }
        });
    }

    /// The end of a row.
    #[track_caller]
    pub fn finish(&self, pod: &str) {
        self.assert_cured(pod);
        self.release(pod);
    }
}
