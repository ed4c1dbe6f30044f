//! Doing without a kernel or a feature that fails, so that the GPU is still used.

use hone_gpu::{GivenUp, Result, launches};
use hone_graph::DeviceError;
use hone_tune::{Parameter, candidates};

use crate::device::CudaDevice;
use crate::launch::Launch;
use crate::model::Model;
use crate::plan::{HALF_SUMS, Stage};

type Plan<'a> = &'a dyn Fn(&Model) -> Vec<Stage>;

impl CudaDevice {
    /// A plan whose kernels are loaded. A stage with one that does not compile takes another
    /// setting, and if none will do, the model goes without that whole kernel.
    pub(crate) fn compile_plan(&mut self, plan: Plan) -> Result<Vec<Stage>> {
        loop {
            let stages = plan(&self.model);
            let Err(error) = self.kernels.prepare(launches(&stages)) else { return Ok(stages) };
            let refusal = |stage: &Stage| {
                let of = |it: &Launch| Some((it.variant.file, self.kernels.refusal(&it.variant)?));
                stage.launches.iter().find_map(of)
            };
            let refused = stages.iter().find_map(|stage| Some((stage, refusal(stage)?)));
            let Some((stage, (file, refusal))) = refused else { return Err(error) };
            let name = file.trim_end_matches(".cu");
            if self.change_setting(stage, plan) {
                self.give_up(&format!("a variant of the kernel {name}"), &refusal);
            } else if self.model.features.remove_kernel(file) {
                self.give_up(&format!("the kernel {name}"), &refusal);
            } else {
                return Err(refusal);
            }
        }
    }

    /// To the first for which no kernel has been refused yet.
    fn change_setting(&mut self, stage: &Stage, plan: Plan) -> bool {
        // A step's tables may have been written for these.
        let queries = self.model.queries_in_blocks();
        // They could overflow, where the self-check has left a model untuned for that reason.
        let name = Parameter::from(HALF_SUMS).name;
        let half_sums = stage.parameters.iter().position(|it| it.name == name);
        let settings = candidates(&stage.parameters).into_iter();
        let kept = self.model.settings.clone();
        for setting in settings.filter(|setting| half_sums.is_none_or(|at| setting[at] == 0)) {
            self.model.base.settings.insert(stage.name.clone(), setting);
            let mut own = plan(&self.model);
            own.retain(|it| it.name == stage.name);
            if self.model.queries_in_blocks() == queries
                && launches(&own).all(|it| self.kernels.refusal(&it.variant).is_none())
            {
                return true;
            }
        }
        self.model.base.settings = kept;
        false
    }

    pub(crate) fn give_up(&mut self, what: &str, why: &DeviceError) {
        // A whole kernel includes its variants.
        self.given_up.retain(|it| !it.what.ends_with(what));
        self.given_up.push(GivenUp::new(what, &why.to_string()));
    }
}
