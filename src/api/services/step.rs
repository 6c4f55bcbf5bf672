//! StepService.

use crate::{api::call::service, handlers::task, proto::*};

service! {
    impl step_service_server::StepService;

    fn save_step(call: SaveStepRequest) -> SaveStepResponse {
        call.write_urgent(task::save_step)
    }

    fn list_steps(call: ListStepsRequest) -> ListStepsResponse {
        call.read(task::list_steps)
    }
}
