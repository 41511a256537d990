//! The methods of [`Config`], which are the same for both forms of config.

use std::path::PathBuf;

use nodekit_types::{BindRequest, Outcome};

use super::Draft;
use crate::config::Store;
use crate::{CgroupDriver, CgroupsPath, Changes, Check, Config, Result};

impl<T: Store> Config for T {
    fn ensure_bind(&mut self, bind: &BindRequest) -> Result<Changes> {
        Draft::edit(self, &Check::new(), |draft| draft.ensure_bind(bind))
    }

    fn ensure_writable_cgroup(&mut self) -> Result<Changes> {
        Draft::edit(self, &Check::new(), Draft::ensure_writable_cgroup)
    }

    fn root_path(&self) -> Result<Option<PathBuf>> {
        Ok(Some(self.layout()?.root.clone()).filter(|root| !root.as_os_str().is_empty()))
    }

    fn cgroups_path(&self, driver: CgroupDriver) -> Result<Option<CgroupsPath>> {
        let text = &self.layout()?.cgroups_path;
        (!text.is_empty()).then(|| CgroupsPath::new(driver, text)).transpose()
    }

    fn set_cgroups_path(&mut self, path: &CgroupsPath) -> Result<Outcome> {
        let mut layout = self.layout()?.into_owned();
        let old = std::mem::replace(&mut layout.cgroups_path, path.as_str().to_owned());
        self.store(&layout)?;
        Ok(Outcome::changed_if(old != layout.cgroups_path))
    }
}
