//! The tests that a node can run, and what its agent says of them and of a reset.

use std::{collections::BTreeMap, fmt, str::FromStr};

use strum::Display;

use crate::{machine::written_as_text, names::PlainPath};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Test {
    Dcgm,
    Nccl,
    NcclPair,
    IbWriteBw,
    Cpu,
    Memory,
    /// The site's own.
    Program(PlainPath),
}

const NAMED: [(&str, Test); 6] = [
    ("dcgm", Test::Dcgm),
    ("nccl", Test::Nccl),
    ("nccl_pair", Test::NcclPair),
    ("ib_write_bw", Test::IbWriteBw),
    ("cpu", Test::Cpu),
    ("memory", Test::Memory),
];

written_as_text!(Test, "dcgm");

impl Test {
    pub fn needs_partner(&self) -> bool {
        matches!(self, Self::NcclPair | Self::IbWriteBw)
    }

    pub fn may_use_gpus(&self) -> bool {
        matches!(self, Self::Dcgm | Self::Nccl | Self::NcclPair | Self::Program(_))
    }
}

impl FromStr for Test {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with('/') {
            return text.parse().map(Self::Program).map_err(|why| format!("{why}"));
        }
        let spelled = text.trim().to_lowercase().replace('-', "_");
        let found = NAMED.into_iter().find(|(name, _)| *name == spelled);
        found.map(|(_, test)| test).ok_or_else(|| {
            let names = NAMED.map(|(name, _)| name).join(", ");
            format!("{text:.60?} is no test: give {names}, or a program's absolute path")
        })
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Program(path) => path.fmt(f),
            _ => f.write_str(NAMED.iter().find(|(_, test)| test == self).map_or("", |it| it.0)),
        }
    }
}

/// An agent's answers to its last orders in this boot.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Answers {
    pub reset: Option<ResetReport>,
    pub tests: Option<TestReport>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ResetReport {
    pub id: u64,
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TestReport {
    pub id: u64,
    pub outcomes: Vec<TestOutcome>,
    /// A job came, and the tests were ended for it.
    pub gave_way: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct TestOutcome {
    pub test: Test,
    pub verdict: Verdict,
    pub detail: String,
    /// All are finite, and more is better.
    pub figures: BTreeMap<String, f64>,
    /// The bus ids of those that the tool blames.
    pub gpus: Vec<String>,
}

// With it, an `Arc` of a record compares by its address first.
impl Eq for TestOutcome {}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display)]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Passed,
    Failed,
    NotRun,
    /// The node lacks the hardware, or a partner.
    DoesNotApply,
    /// A pair was bad, and no second pairing has told which of the two it is.
    Inconclusive,
}

impl TestOutcome {
    pub fn new(test: Test, verdict: Verdict, detail: impl Into<String>) -> Self {
        Self { test, verdict, detail: detail.into(), figures: BTreeMap::new(), gpus: Vec::new() }
    }

    /// A tool that names a GPU has tested that very card, which no setting of a site can get wrong.
    pub fn blames_gpu(&self) -> bool {
        self.verdict == Verdict::Failed && !self.gpus.is_empty()
    }
}

/// Such as `nccl failed: wrong results`.
impl fmt::Display for TestOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.verdict {
            Verdict::Passed => "passed",
            Verdict::Failed => "failed",
            Verdict::Inconclusive => "has no verdict",
            Verdict::NotRun | Verdict::DoesNotApply => "was not run",
        };
        write!(f, "{} {verb}", self.test)?;
        if self.verdict != Verdict::Passed && !self.detail.is_empty() {
            return write!(f, ": {}", self.detail);
        }
        let figures = self.figures.iter().map(|(name, value)| format!("{name} {value}"));
        match Vec::from_iter(figures).join(", ") {
            none if none.is_empty() => Ok(()),
            figures => write!(f, " ({figures})"),
        }
    }
}
