//! From cgroup v1's `cpu.shares` to cgroup v2's `cpu.weight`.

/// How `cpu.shares` becomes `cpu.weight`.
///
/// ```
/// use ocispec_helpers::SharesFormula;
///
/// assert_eq!(SharesFormula::Quadratic.weight(1024), 100);
/// assert_eq!(SharesFormula::Linear.weight(1024), 39);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SharesFormula {
    /// The curve of runc from 1.3.2 and crun from 1.23. The default of 1024 gives the default, 100.
    #[default]
    Quadratic,
    /// The straight line of older runtimes, on which 1024 gives 39.
    Linear,
}

impl SharesFormula {
    /// Returns the weight for `shares`, which is first clamped to cgroup v1's range of 2 to 262,144.
    #[doc(alias = "ConvertCPUSharesToCgroupV2Value")]
    pub fn weight(self, shares: u64) -> u16 {
        let weight = match (self, shares) {
            (_, ..=2) => 1,
            (_, 262_144..) => 10_000,
            (Self::Linear, _) => 1 + (shares - 2) * 9999 / 262_142,
            // The one point inside the range where rounding up could go either way.
            (Self::Quadratic, 1024) => 100,
            (Self::Quadratic, _) => {
                let log = (shares as f64).log2();
                10_f64.powf((log - 1.0) * (log + 126.0) / 612.0).ceil() as u64
            }
        };
        weight as u16
    }
}
